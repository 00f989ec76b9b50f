"""The tasks, by family and index. Even indices are for tuning, and odd ones are held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.blackbox import rbv2
from benchmarks.blackbox.front import hypervolume
from benchmarks.blackbox.reference import as_costs, reference
from flocktune.search_spaces import Params, Space, Uniform

Score = float | dict[str, float]

ACCURACY_FLOOR = 1e-3  # a regret below which no gain counts; also that of the hypervolume
PRECISION_FLOOR = 1e-8  # COCO's last target
BBOB_FUNCTIONS = 24


@dataclass(frozen=True)
class Task:
    space: Space
    mode: Any  # as `Study` takes it
    evaluate: Callable[[Params], Score]
    log_regret: Callable[[Sequence[Any]], float]  # of all the scores so far
    seconds: Callable[[Params], float] | None = None  # the time of a training, where that is known


def xgboost(data: Path, index: int) -> Task:
    """The best accuracy."""
    results, top = _results(data, index), reference(data, rbv2.OPENML_IDS[index]).top

    def log_regret(scores: Sequence[float]) -> float:
        return float(np.log(max(top - max(scores, default=0), 0) + ACCURACY_FLOOR))

    return Task(
        rbv2.SPACE, "max", lambda params: results(params)["accuracy"], log_regret, lambda each: results(each)["seconds"]
    )


def xgboost_front(data: Path, index: int) -> Task:
    """Accuracy against seconds of training. The regret is the hypervolume that is missing from the reference front."""
    known = reference(data, rbv2.OPENML_IDS[index])
    whole = hypervolume(known.normalize(np.array(known.front)))

    def log_regret(scores: Sequence[dict[str, float]]) -> float:
        costs = as_costs(np.array([[each["accuracy"], each["seconds"]] for each in scores]))
        return float(np.log(max(whole - hypervolume(known.normalize(costs)), 0) + ACCURACY_FLOOR))

    return Task(rbv2.SPACE, {"accuracy": "max", "seconds": "min"}, _results(data, index), log_regret)


def _results(data: Path, index: int) -> Callable[[Params], dict[str, float]]:
    def results(params: Params) -> dict[str, float]:
        [[accuracy, seconds]] = rbv2.predict(data, rbv2.OPENML_IDS[index], [params]).tolist()
        return {"accuracy": accuracy, "seconds": seconds}

    return results


def bbob(data: Path, index: int, dimensions: int) -> Task:
    """Index n is COCO's function n, and 0 is function 24. From 24 on they come round again, as another instance."""
    import ioh

    problem = ioh.get_problem(index % BBOB_FUNCTIONS or BBOB_FUNCTIONS, 1 + index // BBOB_FUNCTIONS, dimensions)
    space = Space({f"x{axis}": Uniform(-5, 5) for axis in range(dimensions)})

    def log_regret(scores: Sequence[float]) -> float:
        return float(np.log10(max(min(scores) - problem.optimum.y, PRECISION_FLOOR)))

    return Task(space, "min", lambda params: float(problem([params[name] for name in space.parameters])), log_regret)


FAMILIES: dict[str, Callable[[Path, int], Task]] = {
    "xgboost": xgboost,
    "xgboost-front": xgboost_front,
    "bbob-5": partial(bbob, dimensions=5),
    "bbob-10": partial(bbob, dimensions=10),
}
