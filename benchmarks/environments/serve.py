"""The peer's end of the pipe: python -m benchmarks.environments.serve PEER"""

import json
import os
import sys
from importlib import import_module
from tempfile import TemporaryDirectory


def serve(name):
    answers, sys.stdout = sys.stdout, sys.stderr  # a library's own prints must stay out of the answers
    make = import_module(f"benchmarks.environments.{name.replace('-', '_')}_peer").Peer
    with TemporaryDirectory() as folder:
        os.chdir(folder)  # for the logs that the peers write
        peer = None
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            if method == "start":
                peer, answer = make(**arguments[0]), None
            else:
                answer = getattr(peer, method)(*arguments)
            print(json.dumps(answer, default=lambda number: number.item()), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
