import json
import subprocess
from urllib.request import urlopen

from benchmarks.harness import afresh

_CAPS = ["timeout", "200", "prlimit", f"--data={512 << 20}", "--cpu=20"]
# Pools of threads and of memory reserve their room up front, by the machine's size.
_SMALL_POOLS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


def run_capped(*command):
    return subprocess.run([*_CAPS, *command], env=afresh(**_SMALL_POOLS), capture_output=True, text=True)


def schema_named_in(config):
    """As an editor finds it."""
    uri = config.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    assert uri.startswith("file:///")
    with urlopen(uri) as file:
        return json.load(file)
