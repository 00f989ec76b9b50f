"""A search's curves, as points that depend on the journal alone, so that logging them again adds nothing."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.storage.state import SearchState

Point = tuple[float, float, int]  # value, time, step
_PRECISION_BITS = 7


def is_kept(step: int) -> bool:
    """Every step up to 128, then 64 for each doubling. A curve that grows keeps the points it had."""
    return step % (1 << max(0, step.bit_length() - _PRECISION_BITS)) == 0


def sign_of(state: SearchState) -> int:
    """A score times this is better when higher."""
    return -1 if state.objective["mode"] == "min" else 1


def scored_evaluations(state: SearchState) -> list[Evaluation]:
    return [each for each in state.history.evaluations if each.scores and not each.failed]


def last_jobs(state: SearchState) -> dict[int, int]:
    """By evaluation, the index of its last job in `history.ended`."""
    return {number: index for index, (number, _) in enumerate(state.history.ended)}


def improvements(state: SearchState, scores: Mapping[int, float]) -> dict[int, float]:
    """Those of these scores, by evaluation, that beat all before them. Their keys are indices into `history.ended`."""
    last, sign, best, found = last_jobs(state), sign_of(state), -math.inf, {}
    for number in sorted(scores, key=last.__getitem__):
        if sign * scores[number] > best:
            best, found[last[number]] = sign * scores[number], scores[number]
    return found


def best_so_far(state: SearchState) -> Iterator[Point]:
    """By folds trained, the best score among the evaluations that have all their folds and keep the constraints."""
    whole = (each for each in state.history.evaluations if each.has_whole_scores(state.folds))
    complete = {each.number: each.score for each in whole if state.goals.is_feasible(each)}
    better, best = improvements(state, complete), None
    for index, (step, _, time, is_due) in enumerate(_steps(state)):
        best = better.get(index, best)
        if best is not None and time is not None and (is_due or index in better):
            yield best, time, step


def swarm_spread(state: SearchState) -> Iterator[Point]:
    """By folds trained, the root mean square distance of the particles from their centre, in the unit box."""
    evaluations = state.history.evaluations
    spaces = [*state.earlier_positions, (math.inf, [each.position for each in evaluations])]
    positions_until = [(ends, np.array(positions)) for ends, positions in spaces]
    latest: dict[int, int] = {}  # by particle, the last of its evaluations to have ended a fold
    for index, (step, (number, _), time, is_due) in enumerate(_steps(state)):
        particle = evaluations[number].particle
        latest[particle] = max(number, latest.get(particle, 0))
        if is_due and time is not None and len(latest) > 1:
            positions = next(each for ends, each in positions_until if index < ends)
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
