"""Our end of the pipe: a line of JSON for each call, and one for its answer."""

import json
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.comparison.cache import ROOT
from flocktune.search_spaces import Choice, Integer, LogUniform, Params, Space


def python_of(peer: str) -> Path:
    return ROOT / f".venv-{peer}" / "bin" / "python"


@cache
def _process(peer: str) -> subprocess.Popen[str]:
    """It serves one search after another, since its imports take seconds, and ends when its input is closed."""
    if not python_of(peer).exists():
        raise FileNotFoundError(f"{python_of(peer)} is missing: see benchmarks/environments/__init__.py")
    command = [str(python_of(peer)), "-m", "benchmarks.environments.serve", peer]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)


class Remote:
    """A new search by that peer, which maximizes."""

    def __init__(self, peer: str, space: Space, **options: Any) -> None:
        self._peer, self._described = peer, describe(space)
        self.call("start", {"space": self._described, **options})

    def ask(self) -> tuple[Any, ...]:
        """A job, its parameters, and whatever else the peer says of it."""
        job, values, *rest = self.call("ask")
        return job, {name: _clamp(value, self._described[name]) for name, value in values.items()}, *rest

    def tell(self, job: int, score: float) -> None:
        self.call("tell", job, score)

    def report(self, job: int, step: int, score: float) -> bool:
        return bool(self.call("report", job, step, score))

    def call(self, method: str, *arguments: Any) -> Any:
        process = _process(self._peer)
        print(json.dumps([method, *arguments]), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            _process.cache_clear()
            raise RuntimeError(f"{self._peer} ended with code {process.wait()}")
        return json.loads(line)


def describe(space: Space) -> dict[str, Params]:
    described = {}
    for name, each in space.parameters.items():
        if isinstance(each, Choice):
            kind = {"options": each.options}
        else:
            integer = isinstance(each, Integer)
            log = each.log if integer else isinstance(each, LogUniform)
            kind = {"low": each.low, "high": each.high, "integer": integer, "log": log}
        described[name] = {**kind, "when": each.when or {}}
    return described


def _clamp(value: Any, parameter: Params) -> Any:
    """A peer's rounding can carry a value just past its bound."""
    return value if "options" in parameter else min(max(value, parameter["low"]), parameter["high"])
