"""Why evaluations failed, with errors that differ only in their numbers taken as one cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

from flocktune.orchestrator.core.history import Evaluation

# In a traceback, the exception follows the last indented lines of a frame. Its message may run over several lines.
_LAST_FRAME = re.compile(r'.*^  File "[^\n]*\n(?: +[^\n]*\n)*', re.S | re.M)
_NUMBER = re.compile(r"0x[0-9a-f]+|[-+]?\d[\d.,]*(?:e[-+]?\d+)?")


class Cause(TypedDict):
    message: str  # the exception without its traceback
    error: str  # the first such error, whole
    evaluations: int


def commonest_causes(evaluations: Iterable[Evaluation]) -> list[Cause]:
    errors: dict[str, list[str]] = defaultdict(list)
    for evaluation in evaluations:
        if evaluation.failed:
            error = next(iter(evaluation.errors.values())).strip()
            errors[cause_of(error)].append(error)
    by_count = sorted(errors.values(), key=len, reverse=True)
    return [Cause(message=_message(each[0]), error=each[0], evaluations=len(each)) for each in by_count]


def cause_of(error: str) -> str:
    """The same for errors that differ only in their tracebacks and numbers."""
    return _NUMBER.sub("0", _message(error.strip()))


def _message(error: str) -> str:
    frames = _LAST_FRAME.match(error)
    return error[frames.end() :] if frames else error
