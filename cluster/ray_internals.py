"""Every use of a name that Ray keeps private. tests/cluster/test_ray_internals.py has a test for each function."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

TUNE_SESSION_MODULE = "ray.train._internal.session"
_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def private_head() -> AbstractContextManager[None]:
    """A Ray that starts inside this block listens on loopback, and has no dashboard and no autoscaler's monitor."""
    from ray._private import ray_constants
    from ray._private.node import Node

    return _replacing(
        (ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment when Ray was imported
        # Even with no dashboard and no usage statistics, this process asks cloud metadata servers where it runs.
        (Node, "start_api_server", lambda *_, **__: None),
        (Node, "start_monitor", lambda *_, **__: None),
    )


def search_tuner() -> AbstractContextManager[None]:
    """A Tuner inside this block sends its workers no credentials, and doesn't warn of a step that takes seconds."""
    from ray.tune.execution import class_cache
    from ray.tune.experiment import trial
    from ray.tune.utils.util import warn_if_slow

    # Tune would put the driver's AWS keys on the command line that starts each worker, where any user can read them.
    harmless = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    return _replacing(
        (class_cache, "ENV_VARS_TO_PROPAGATE", harmless),
        (warn_if_slow, "DEFAULT_THRESHOLD", 60),
        # It would ask Ray's head again for each trial, though all have the one trainable.
        (trial, "validate_trainable", cache(vars(trial)["validate_trainable"])),
    )


@contextmanager
def _replacing(*replacements: tuple[object, str, object]) -> Iterator[None]:
    with ExitStack() as restore:
        for owner, name, replacement in replacements:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def usable_cpus() -> int:
    """As Ray counts them, within a container's limit."""
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus())


def forget_token() -> None:
    """Ray keeps the first authentication token that a process reads."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def autoscaler_v1_report() -> dict[str, Any]:
    """Empty without an autoscaler of that version."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    return json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report") or {}


def forget_finished_trials(tune_controller: Any) -> None:
    """Tune would keep them all, and scan them for each new one."""
    tune_controller._trials[:] = [each for each in tune_controller._trials if not each.is_finished()]
    tune_controller._stopped_trials.clear()
    tune_controller._trials_to_cache.clear()


def trial_error(trial: Any) -> str:
    """For a scheduler's `on_trial_error`. `Trial.get_error` looks in storage that this file has yet to be copied to."""
    return Path(trial.error_file).read_text(errors="replace").partition("\n")[2].strip()


def set_tune_session(session: object) -> None:
    """What `ray.tune.report` and its like turn to. It does nothing while TUNE_SESSION_MODULE isn't imported."""
    if module := sys.modules.get(TUNE_SESSION_MODULE):
        vars(module)["_session"] = session


def hide_sigterm_warning() -> None:
    """Ray warns that it can't handle SIGTERM outside the main thread, where the driver does so itself."""
    logging.getLogger("ray._private.worker").addFilter(_is_not_about_sigterm)


def _is_not_about_sigterm(record: logging.LogRecord) -> bool:
    return "SIGTERM handler is not set" not in record.getMessage()


def in_ray_job() -> bool:
    """Whether Ray's Jobs API started this process."""
    return _JOB_SETTINGS in os.environ


def keep_files_from_workers() -> None:
    """In a job: without this, Ray would send the job's files to every node, though a search delivers what it needs."""
    os.environ[_JOB_SETTINGS] = json.dumps(json.loads(os.environ[_JOB_SETTINGS]) | {"runtime_env": {}})


def setup_hook(function: Callable[[], None]) -> dict[str, str]:
    """The variables that `worker_process_setup_hook` becomes. That setting would not reach a job's supervisor."""
    return {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": f"{function.__module__}.{function.__name__}"}


def package_name(archive: bytes) -> str:
    return f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:32]}.zip"
