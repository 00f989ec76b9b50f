"""Holds back a search's jobs when one keeps failing, so that its retries outlast a short outage."""

from collections import Counter
from collections.abc import Callable

from flocktune.orchestrator.core.failure_causes import cause_of

_PAUSES = (0.0, 2.0, 10.0, 60.0)  # seconds before a job's first retry, its second, and so on


class Backoff:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._until = 0.0
        self._retries: Counter[str] = Counter()  # by job
        self._lasting: set[str] = set()  # causes that waiting didn't cure

    @property
    def is_pausing(self) -> bool:
        return self._clock() < self._until

    def note_score(self) -> None:
        """Whatever is wrong, it isn't wrong everywhere."""
        self._until = 0.0

    def note_error(self, key: str, error: str, is_retried: bool) -> None:
        pause = _PAUSES[min(self._retries[key], len(_PAUSES) - 1)]
        if not is_retried:
            if self._retries.pop(key, 0) > 1:
                self._lasting.add(cause_of(error))
            return
        self._retries[key] += 1
        if pause and cause_of(error) not in self._lasting:
            self._until = max(self._until, self._clock() + pause)
