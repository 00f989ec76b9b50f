"""Which Ray a process is to use, and the variables that Ray is given. None of this imports Ray."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from flocktune.cluster.ray_internals import in_ray_job

HEAD_ADDRESS_RULE = "must be HOST:PORT of the Ray head, or auto; from outside the cluster, use `flocktune submit`"


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Afterwards the whole environment is as it was, since Ray sets variables of its own."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def stand_in_home() -> dict[str, str]:
    """Variables for a user with no home folder, as in a container: Ray and MLflow raise without one."""
    try:
        Path.home()
    except RuntimeError:
        return {"HOME": "/nonexistent"}
    return {}


def is_head_address(address: str) -> bool:
    return re.fullmatch(r"auto|[\w.:\[\]-]+:\d+", address) is not None


def is_shared(address: str | None) -> bool:
    """Whether `connect` joins a cluster, as it always does in a job, rather than start a private Ray."""
    return address is not None or in_ray_job()
