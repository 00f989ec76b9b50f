"""The cached traces as arrays, and the cost ratios that they give."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from zlib import crc32

import numpy as np

from benchmarks.comparison.cache import read
from benchmarks.comparison.suite import Run, Suite
from benchmarks.swarm.cost_ratio import Comparison, compare
from flocktune.search_spaces.parameters import Array

Losses = dict[str, Array]  # by measure: a row for each task, and a column for each checkpoint

MIN_TASKS = 10
OVERRUN = 1.5  # ours go on past a budget, or no ratio could be above 1


class Results:
    def __init__(self, suite: Suite, runs: Iterable[Run]) -> None:
        self.suite = suite
        self._runs: dict[tuple[str, str, int], dict[int, list[Run]]] = defaultdict(dict)
        for run in runs:
            self._runs[run.plan.entrant, run.family, run.workers].setdefault(run.plan.budget, []).append(run)
        self.families = [each for each in suite.families if any(key[1] == each for key in self._runs)]
        self.workers = sorted({key[2] for key in self._runs})

    def losses(self, entrant: str, family: str, workers: int, budget: float) -> Losses | None:
        """None if no plan goes that far. The rows end at the first task that isn't cached, so they pair up."""
        by_budget = self._runs.get((entrant, family, workers), {})
        if not (enough := [each for each in by_budget if each >= budget]):
            return None
        traces = [each["trace"] for each in takewhile(bool, (read(run.key) for run in by_budget[min(enough)]))]
        return {measure: np.array([each[measure] for each in traces]) for measure in traces[0]} if traces else {}

    def of_each(self, entrants: Iterable[str], family: str, workers: int, budget: float) -> dict[str, Losses]:
        found = {name: self.losses(name, family, workers, budget) for name in entrants}
        return {name: losses for name, losses in found.items() if losses is not None}

    def of_ours(self, entrant: str, family: str, workers: int, budget: float) -> Losses:
        return self.losses(entrant, family, workers, OVERRUN * budget) or {}

    def compare(self, ours: Array, peers: Mapping[str, Array], family: str, budget: int) -> Comparison:
        checkpoints, rng = self.suite.checkpoints[: ours.shape[1]], np.random.default_rng(crc32(family.encode()))
        return compare(checkpoints, ours, {name: each[: len(ours)] for name, each in peers.items()}, budget, rng)


def count_tasks(losses: Losses) -> int:
    return len(next(iter(losses.values()), ()))


def too_few(counts: Mapping[str, int]) -> Sequence[str]:
    """A remark for each entrant that has too few tasks behind it."""
    few = {name: count for name, count in counts.items() if count < MIN_TASKS}
    return [f"{name}: only {count} cached" if count else f"{name}: not cached" for name, count in few.items()]
