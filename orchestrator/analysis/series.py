"""A search's curves, as points that depend on the journal alone, so that sending them again adds nothing."""

from collections.abc import Iterator

import numpy as np

from flocktune.orchestrator.storage.state import SearchState

Point = tuple[float, float, int]  # value, time, step
_PRECISION_BITS = 7


def is_kept(step: int) -> bool:
    """Every step up to 128, then 64 for each doubling. A curve that grows keeps the points it had."""
    return step % (1 << max(0, step.bit_length() - _PRECISION_BITS)) == 0


def best_so_far(state: SearchState, minimize: bool) -> Iterator[Point]:
    """By folds trained, the best score among the evaluations that have all their folds."""
    best: float | None = None
    for step, (number, fold), time, is_due in _steps(state):
        if time is None:
            continue
        evaluation, before = state.history.evaluations[number], best
        if len(evaluation.scores) == state.folds and fold == next(reversed(evaluation.scores)):
            best = evaluation.score if best is None else (min if minimize else max)(best, evaluation.score)
        if best is not None and (is_due or best != before):
            yield best, time, step


def swarm_spread(state: SearchState) -> Iterator[Point]:
    """By folds trained, the root mean square distance of the particles from their centre, in the unit box."""
    evaluations = state.history.evaluations
    positions = np.array([each.position for each in evaluations])
    latest: dict[int, int] = {}  # by particle, the last of its evaluations to have ended a fold
    for step, (number, _), time, is_due in _steps(state):
        particle = evaluations[number].particle
        latest[particle] = max(number, latest.get(particle, 0))
        if is_due and time is not None and len(latest) > 1:
            yield round(float(positions[list(latest.values())].var(axis=0).sum() ** 0.5), 6), time, step


def _steps(state: SearchState) -> Iterator[tuple[int, tuple[int, int], float | None, bool]]:
    """A reopened job ends again without adding a step. Its earlier endings have no time, and so no points."""
    ended = state.history.ended
    last = {job: index for index, job in enumerate(ended)}
    seen: set[tuple[int, int]] = set()
    for index, job in enumerate(ended):
        is_new, is_final = job not in seen, state.ending is not None and index == len(ended) - 1
        seen.add(job)
        time = state.ended_at[job] if index == last[job] else None
        yield len(seen), job, time, (is_new and is_kept(len(seen))) or is_final
