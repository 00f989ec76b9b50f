"""Which evaluations a study recommends, and in which order."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.strategies.base import Problem, Strategy
from flocktune.search_spaces import Space


def ranked(strategy: Strategy, is_racing: bool) -> Iterable[Evaluation]:
    """Best first. While racing goes on, the first may lack folds."""
    problem, history = strategy.problem, strategy.history
    if not problem.goals.is_plain:
        return _by_goals(problem, history)
    return _by_score(problem, history) if problem.folds == 1 else _by_strategy(strategy, is_racing)


def distinct(space: Space, evaluations: Iterable[Evaluation], count: int) -> list[Evaluation]:
    """The first `count` of them that differ in their parameters."""
    found: dict[bytes, Evaluation] = {}
    for evaluation in evaluations:
        if len(found) >= count:
            break
        found.setdefault(space.snap(np.array(evaluation.position)).tobytes(), evaluation)
    return list(found.values())


def _by_strategy(strategy: Strategy, is_racing: bool) -> Iterator[Evaluation]:
    order, folds, sign = iter(strategy.ranked()), strategy.problem.folds, strategy.problem.sign
    if (leader := next(order, None)) is None:
        return order
    if len(leader.scores) < folds and is_racing:
        return chain([leader], order)
    # A model may rate its favourite higher, but a mean over all folds is the very thing that is searched for.
    complete = (each for each in [leader, *strategy.history.evaluations] if each.has_whole_scores(folds))
    return chain([max(complete, key=lambda each: sign * each.score, default=leader), leader], order)


def _by_score(problem: Problem, history: History) -> Iterator[Evaluation]:
    """With one fold, only a repeat of the same point can show a score to be luck, so points go by their means."""
    scored = [each for each in history.evaluations if each.scores]
    scored = [each for each in scored if not each.stopped] or scored
    if not scored:
        return iter(())
    scores = np.array([problem.sign * each.scores[0] for each in scored])
    positions = problem.space.snap(np.array([each.position for each in scored]))
    _, points, repeats = np.unique(positions, axis=0, return_inverse=True, return_counts=True)
    means = np.bincount(points, scores / repeats[points])[points]
    return (scored[index] for index in np.argsort(-means, kind="stable"))


def _by_goals(problem: Problem, history: History) -> list[Evaluation]:
    """A constraint is known to be kept only once all folds are trained in full. Later objectives break ties."""
    goals, whole = problem.goals, [each for each in history.evaluations if each.has_whole_scores(problem.folds)]
    if not (whole or goals.constraints):
        whole = [each for each in history.evaluations if each.scores and not (each.failed or each.stopped)]
    feasible = filter(goals.is_feasible, whole)
    return sorted(feasible, key=lambda each: goals.gains(goals.means(each)), reverse=True)
