"""Which Ray a process is to use, known without importing it."""

import os
import re

HEAD_ADDRESS_RULE = "must be HOST:PORT of the Ray head, or auto; from outside the cluster, use `flocktune submit`"
JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def is_head_address(address: str) -> bool:
    return re.fullmatch(r"auto|[\w.:\[\]-]+:\d+", address) is not None


def in_ray_job() -> bool:
    """Whether Ray's Jobs API started this process."""
    return JOB_SETTINGS in os.environ


def is_shared(address: str | None) -> bool:
    """Whether `connect` joins a cluster, as it always does in a job, rather than start a private Ray."""
    return address is not None or in_ray_job()
