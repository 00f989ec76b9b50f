"""Uniform positions, each on all folds: the floor that any strategy must beat."""

import numpy as np

from flocktune.orchestrator.strategies.base import Move, NextFold, Strategy


class RandomSearch(Strategy):
    def propose(self, may_move: bool) -> Move | NextFold | None:
        evaluations, problem = self.history.evaluations, self.problem
        if evaluations:
            last = evaluations[-1]
            for fold in range(problem.folds):
                if not last.has_started(fold):
                    return NextFold(last.number, fold)
        if not may_move:
            return None
        number = len(evaluations)
        given = number < len(problem.starts)
        position = problem.starts[number] if given else problem.space.sample(problem.rng(number), 1)[0]
        return Move(number, position, np.zeros_like(position))
