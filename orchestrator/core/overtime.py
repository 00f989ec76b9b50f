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
    """While no evaluation with all its folds keeps the constraints, a few more get theirs."""
    history, goals, folds = strategy.history, strategy.problem.goals, strategy.problem.folds
    if not goals.constraints or history.in_flight or goals.front(history.evaluations, folds):
        return None
    count = len(history.evaluations)
    counted_at, spent = history.memo.get("extra_folds", (count, 0))
    spent = spent if counted_at == count else 0
    # The leaders crowd the bound. The last try goes to the earliest that has kept it, or else to the nearest miss.
    leaders = filter(goals.is_feasible, strategy.ranked() if spent < (_FEASIBLE_LEADERS - 1) * folds else ())
    scored = [each for each in history.evaluations if each.scores and not each.failed]
    nearest = sorted(scored, key=lambda each: goals.excess(goals.means(each)))
    fold = next(filter(None, (strategy.next_fold(each) for each in [*leaders, *nearest] if not each.stopped)), None)
    if not fold or spent >= _FEASIBLE_LEADERS * folds:
        return None
    return replace(fold, memo={"extra_folds": [count, spent + 1]})
