"""The fault benchmark: python -m benchmarks.faults [flocktune] [reporting] [stock] [cuts] [large-journal]"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.faults.cuts import cut_everywhere
from benchmarks.faults.interruptions import endure, schedule
from benchmarks.faults.large_journal import time_commands
from benchmarks.faults.systems import Flocktune, Stock


def interrupt_and_audit(system, count, seed):
    try:
        if system.server:
            system.server.start()
        seen = endure(system, list(schedule(count, seed)))
        return {"interruptions": count, **system.audit(), **seen}
    finally:
        if system.server:
            system.server.stop()


def main():
    parts = {
        "flocktune": lambda folder: interrupt_and_audit(Flocktune(folder), options.interruptions, options.seed),
        "reporting": lambda folder: interrupt_and_audit(Flocktune(folder, True), options.interruptions, options.seed),
        "stock": lambda folder: interrupt_and_audit(Stock(folder), options.interruptions, options.seed),
        "cuts": lambda folder: cut_everywhere(folder, last_records=8),
        "large-journal": time_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--interruptions", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            print(name, json.dumps(parts[name]((options.keep or Path(scratch)) / name), indent=2), flush=True)


if __name__ == "__main__":
    main()
