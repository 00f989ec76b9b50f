"""Scores that are known from elsewhere. Each point waits here for a free particle."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from flocktune.orchestrator.core.history import exact_mean
from flocktune.orchestrator.core.records import GivenRecord, Metrics, ParticleMove
from flocktune.orchestrator.core.strategies.base import Move, Problem, Strategy
from flocktune.search_spaces import Params
from flocktune.search_spaces.parameters import Array
from flocktune.search_spaces.space import detached


class _Point(NamedTuple):
    position: Array
    params: Params
    results: dict[int, list[Metrics]]  # by fold


class KnownScores:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._waiting: OrderedDict[bytes, _Point] = OrderedDict()  # by position

    def add(self, params: Mapping[str, Any], fold: int, values: Metrics) -> None:
        space = self._problem.space
        position = space.encode(params)
        point = _Point(position, space.params_with(detached(space.values_in(params))), defaultdict(list))
        self._waiting.setdefault(space.snap(position).tobytes(), point).results[fold].append(values)

    def records(self, strategy: Strategy, describe: Callable[[Move], ParticleMove]) -> Iterator[GivenRecord]:
        """For as long as particles are free. Each must be in the history before the next is taken."""
        goals, folds = self._problem.goals, self._problem.folds
        while self._waiting and (particle := strategy.free_particle()) is not None:
            position, params, results = self._waiting.popitem(last=False)[1]
            if (strategy.races or len(results) == folds) and strategy.untried.mask(position[None])[0]:
                move = describe(Move(particle, position, strategy.first_velocity(position)))
                means = [
                    (fold, {name: exact_mean([each[name] for each in repeats]) for name in goals.names})
                    for fold, repeats in results.items()
                ]
                scores = [(fold, values[goals.first]) for fold, values in means]
                record = GivenRecord(kind="given", move={**move, "params": params}, scores=scores)
                if len(goals.names) > 1:
                    record["metrics"] = means
                yield record
