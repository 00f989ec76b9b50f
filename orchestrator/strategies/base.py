"""What a strategy is: a rule that reads the history and proposes the next job."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flocktune.orchestrator.history import Evaluation, History
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array


@dataclass(frozen=True)
class SwarmSettings:
    """The constants of Eq. 20. With `particles` None, the strategy sizes the swarm."""

    particles: int | None = None
    inertia: float = 0.7
    cognitive: float = 1.5
    social: float = 1.5


@dataclass(frozen=True)
class Problem:
    space: Space
    folds: int
    sign: int  # 1 to maximize, -1 to minimize
    seed: int
    swarm: SwarmSettings
    starts: list[Array]  # the first evaluations, in order, take these positions

    def rng(self, *key: int) -> np.random.Generator:
        """A stream named by its use, so that there is no random state to save."""
        return np.random.default_rng([self.seed, *key])


@dataclass(frozen=True)
class Move:
    """A new evaluation, and its first fold."""

    particle: int
    position: Array
    velocity: Array
    fold: int = 0
    personal_best: int | None = None
    global_best: int | None = None
    memo: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NextFold:
    """A further fold of an evaluation."""

    evaluation: int
    fold: int
    memo: dict[str, Any] = field(default_factory=dict)


class Strategy(ABC):
    """Proposals depend on the problem and the history alone, so a restored study goes on exactly as it would have.

    What is too costly to derive again, such as fitted hyperparameters, goes in a proposal's memo, as JSON values,
    and comes back in `history.memo`.
    """

    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history

    @abstractmethod
    def propose(self, may_move: bool) -> Move | NextFold | None:
        """The next job, or None to wait. Without `may_move`, only folds of evaluations already begun."""

    def ranking(self, count: int) -> list[Evaluation]:
        """The evaluations to recommend, best first. Calling it changes no later proposal."""
        scored = [each for each in self.history.evaluations if each.scores and not each.failed]
        return sorted(scored, key=lambda each: (-len(each.scores), -self.problem.sign * each.score))[:count]
