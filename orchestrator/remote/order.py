"""What a client asks of a job. It travels in the job's command line, which others can read: no credentials go in it."""

import json
import shlex
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from flocktune.trainer.errors import InputError

FORMAT_VERSION = 1
JOB_COMMAND = "run-submitted"
QUESTIONS = ("status", "locate", "doctor")
ANSWER_MARK = "flocktune answers: "  # starts the line of a job's log that holds the answer to a question


@dataclass(frozen=True)
class Order:
    kind: str  # search, compare, ablate, resume or extract; or one of QUESTIONS
    run_dir: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # a resume's overrides, or an extraction's arguments
    config: str | None = None  # this and the values of `shipped` are names among the job's files
    shipped: dict[str, str] = field(default_factory=dict)

    def command(self) -> str:
        text = json.dumps({"format": FORMAT_VERSION, **asdict(self)}, default=str)
        return shlex.join(["exec", "flocktune", JOB_COMMAND, text])

    @classmethod
    def parse(cls, text: str) -> Self:
        values = json.loads(text)
        if values.pop("format") > FORMAT_VERSION:
            raise InputError("the cluster's flocktune is older than the client's; install the same on both")
        return cls(**values)
