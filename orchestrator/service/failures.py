"""What a search does about errors: it waits out a short outage, and stops at a breakdown."""

from collections import Counter
from collections.abc import Callable
from itertools import takewhile

import numpy as np

from flocktune.orchestrator.core.history import Evaluation, History, cause_of, commonest_causes
from flocktune.search_spaces import Space
from flocktune.trainer.errors import SearchError

_PAUSES = (0.0, 2.0, 10.0, 60.0)  # seconds before a job's first retry, its second, and so on


class Backoff:
    """Holds back all jobs when one keeps failing, so that its retries outlast a short outage."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._until = 0.0
        self.retries: Counter[str] = Counter()  # by job
        self._lasting: set[str] = set()  # causes that waiting didn't cure

    @property
    def is_pausing(self) -> bool:
        return self._clock() < self._until

    def note_score(self) -> None:
        """Whatever is wrong, it isn't wrong everywhere."""
        self._until = 0.0

    def note_error(self, key: str, error: str, is_retried: bool) -> None:
        pause = _PAUSES[min(self.retries[key], len(_PAUSES) - 1)]
        if not is_retried:
            if self.retries.pop(key, 0) > 1:
                self._lasting.add(cause_of(error))
            return
        self.retries[key] += 1
        if pause and cause_of(error) not in self._lasting:
            self._until = max(self._until, self._clock() + pause)


# A run is no accident if it has this many evaluations, and is less probable than this.
_LONG_RUN = (10, 1e-5)
_CLOSING_RUN = (3, 1e-3)  # the budget cuts it short, and a search has only one end at which to be wrong
_MOST_INCOMPLETE = 3
_SUREST_FAILURE = 0.9  # so that a long enough run is always noticed


class BreakdownWatch:
    """Tells a run of failures, which means that something has broken, from a part of the space that fails.

    Its checks raise SearchError. Make it before the failures of earlier drivers are reopened.
    """

    def __init__(self, history: History, space: Space) -> None:
        self._history, self._space = history, space
        self._failed_before = set(history.failed)

    def check_failure(self, job: tuple[int, int]) -> None:
        # Earlier drivers' failures don't count, or a search could never be resumed past them.
        if self._fresh(run := self._run_around(job)) >= _LONG_RUN[0]:
            self._check(run, *_LONG_RUN)

    def check_incomplete(self, numbers: set[int]) -> None:
        """These lacked a needed metric. If no whole training has ever given it, its name is probably wrong."""
        evaluations = self._history.evaluations
        if len(fresh := numbers - self._failed_before) >= _MOST_INCOMPLETE and not any(
            each.scores.keys() - each.stopped_folds - set(each.given_folds) for each in evaluations
        ):
            [cause, *_] = commonest_causes(evaluations[number] for number in sorted(fresh))
            raise SearchError(
                f"none of the first {len(fresh)} whole trainings gave all the metrics. Mend the code and resume, or "
                f"start a new search with the right names:\n{cause['error']}"
            )

    def check_end(self) -> None:
        """A broken search isn't finished just because its budget is gone."""
        # The last points of a space that is used up are those that the swarm put off, expecting them to fail.
        if len(self._history.evaluations) - len(self._history.revived) < (self._space.size or np.inf):
            run = self._run_around(self._history.asked[-1])
            self._check(run, *(_CLOSING_RUN if self._fresh(run) else _LONG_RUN))

    def _fresh(self, run: list[Evaluation]) -> int:
        return sum(each.number not in self._failed_before for each in run)

    def _run_around(self, job: tuple[int, int]) -> list[Evaluation]:
        """The failed evaluations that were asked in a row.

        Failures end sooner than trainings do, so in the order of the results they come in runs by themselves.
        """
        asked, failed = self._history.asked, self._history.failed
        at = next(index for index in reversed(range(len(asked))) if asked[index] == job)
        sides = ((asked[index][0] for index in side) for side in (range(at, -1, -1), range(at, len(asked))))
        numbers = {number for side in sides for number in takewhile(failed.__contains__, side)}
        return [self._history.evaluations[number] for number in sorted(numbers)]

    def _check(self, run: list[Evaluation], shortest: int, false_alarm: float) -> None:
        if len(run) >= shortest and self._probability_of(run) < false_alarm:
            count = (cause := commonest_causes(run)[0])["evaluations"]
            raise SearchError(
                f"{len(run)} evaluations in a row failed. Mend the cause and resume, which tries them again. "
                f"{'All' if count == len(run) else count} of them failed with:\n{cause['error']}"
            )

    def _probability_of(self, run: list[Evaluation]) -> float:
        """Given where, and how often, the other evaluations failed."""
        from flocktune.orchestrator.core.strategies.feasibility import Feasibility  # only `guided` has loaded SciPy

        in_run = {each.number for each in run}
        others = [
            each for each in self._history.evaluations if (each.scores or each.errors) and each.number not in in_run
        ]
        usual = (sum(each.failed for each in others) + 0.5) / (len(others) + 2)
        expected = -np.expm1(Feasibility(self._space, others).log_chances(np.array([each.position for each in run])))
        return float(np.minimum(np.maximum(expected, usual), _SUREST_FAILURE).prod())
