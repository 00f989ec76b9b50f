"""Uniform positions, each on all folds: the floor that any strategy must beat."""

import math

import numpy as np

from flocktune.orchestrator.core.strategies.base import Move, NextFold, Strategy


class RandomSearch(Strategy):
    def propose(self, may_move: bool, folds_left: float = math.inf) -> Move | NextFold | None:
        evaluations = self.history.evaluations
        if evaluations and (fold := self.next_fold(evaluations[-1])):
            return fold
        if not may_move:
            return None
        position = self.first_position()
        return Move(len(evaluations), position, np.zeros_like(position))
