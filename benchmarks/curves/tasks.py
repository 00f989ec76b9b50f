"""Real learning curves: TaskSet's table, and YAHPO Gym's surrogate of LCBench. Higher is better in both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.swarm import lcbench
from flocktune.search_spaces import LogUniform, Params, Space
from flocktune.search_spaces.parameters import Array

# The ranges that TaskSet drew from. The betas are searched as their distances from 1.
ADAM = Space(
    {
        "learning_rate": LogUniform(1e-8, 10),
        "beta1": LogUniform(1e-4, 1),
        "beta2": LogUniform(1e-6, 1),
        "epsilon": LogUniform(1e-10, 1e3),
        "l1": LogUniform(1e-8, 10),
        "l2": LogUniform(1e-8, 10),
        "linear_decay": LogUniform(1e-7, 1e-4),
        "exponential_decay": LogUniform(1e-6, 1e-3),
    }
)
# Even tasks are for tuning, and odd ones for reporting.
TASKS = {"taskset": 8, "lcbench": 34}


@dataclass(frozen=True)
class CurveTask:
    space: Space
    steps: int
    curve: Callable[[Params], Array]  # the score after each step; NaN once a training has diverged
    top: float  # the best last score
    floor: float  # a regret below which no gain counts
    peak: float  # the best score at any step

    def log_regret(self, score: float, at_any_step: bool = False) -> float:
        regret = (self.peak if at_any_step else self.top) - score
        return float(np.log(np.clip(np.nan_to_num(regret, nan=1), 0, 1) + self.floor))


@cache
def make_task(data: Path, family: str, index: int) -> CurveTask:
    if family == "lcbench":
        model, epochs = lcbench.surrogate(data / "lcbench", index), np.arange(1, lcbench.EPOCHS + 1)

        def of_the_surrogate(params: Params) -> Array:
            return model.accuracy([params] * len(epochs), epochs)

        return CurveTask(lcbench.SPACE, len(epochs), of_the_surrogate, model.top, 1e-3, model.peak)
    with np.load(data / "taskset/curves.npz") as table:
        settings, scores = table["params"][index].astype(float), -table["valid_loss"][index, :, 1:].astype(float)
    settings[:, 1:3] = 1 - settings[:, 1:3]
    positions = np.array([ADAM.encode(dict(zip(ADAM.parameters, row, strict=True))) for row in settings.tolist()])

    def of_the_nearest(params: Params) -> Array:
        return scores[((positions - ADAM.encode(params)) ** 2).sum(axis=1).argmin()]

    return CurveTask(ADAM, scores.shape[1], of_the_nearest, np.nanmax(scores[:, -1]), 1e-2, np.nanmax(scores))
