"""The folds that are trained on top of a spent budget, since without them a leader could not win."""

from dataclasses import replace

from flocktune.orchestrator.core.strategies.base import NextFold, Strategy

_FEASIBLE_LEADERS = 3


def fold_past_the_deadline(strategy: Strategy, max_time: float | None) -> NextFold | None:
    """Only the first point and one leader get their missing folds."""
    evaluations = strategy.history.evaluations
    if strategy.problem.starts and (fold := strategy.next_fold(evaluations[0])):
        return fold
    deadline, number = strategy.history.memo.get("overtime", (None, None))
    if deadline != max_time:
        if not (leader := next(iter(strategy.ranked()), None)):
            return None
        number = leader.number
    fold = strategy.next_fold(evaluations[number])
    return fold and replace(fold, memo={"overtime": [max_time, number]})


def fold_of_a_reopened_leader(strategy: Strategy) -> NextFold | None:
    """It missed the racing."""
    if not strategy.history.reopened or strategy.history.in_flight:
        return None
    leader = next(iter(strategy.ranked()), None)
    return strategy.next_fold(leader) if leader and leader.number in strategy.history.reopened else None


def fold_towards_a_feasible_winner(strategy: Strategy) -> NextFold | None:
    """Where the last folds have shown the leader to break a constraint, the next few get theirs."""
    history, goals, folds = strategy.history, strategy.problem.goals, strategy.problem.folds
    if not goals.constraints or history.in_flight or goals.front(history.evaluations, folds):
        return None
    count = len(history.evaluations)
    counted_at, spent = history.memo.get("extra_folds", (count, 0))
    spent = spent if counted_at == count else 0
    feasible = (each for each in strategy.ranked() if goals.is_feasible(each) and not each.stopped)
    fold = next(filter(None, map(strategy.next_fold, feasible)), None)
    if not fold or spent >= _FEASIBLE_LEADERS * folds:
        return None
    return replace(fold, memo={"extra_folds": [count, spent + 1]})
