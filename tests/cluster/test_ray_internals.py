"""Each test names what a new Ray has changed, if it fails."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler

import psutil
import pytest
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from flocktune.cluster import ray_internals
from flocktune.cluster.connection import connect


@pytest.fixture(scope="module")
def private_ray():
    with connect(None, 1):
        yield


@pytest.fixture(scope="module")
def seen_by_a_scheduler(private_ray, tmp_path_factory):
    seen = {"trials kept": [], "errors": []}

    class Scheduler(FIFOScheduler):
        def __reduce__(self):
            return FIFOScheduler, ()

        def on_trial_complete(self, tune_controller, trial, result):
            ray_internals.forget_finished_trials(tune_controller)
            seen["trials kept"].append(sum(each.is_finished() for each in tune_controller.get_trials()))

        def on_trial_error(self, tune_controller, trial):
            seen["errors"].append(ray_internals.trial_error(trial))

    def trainable(config):
        return {"score": 1 / config["n"]}

    settings = tune.TuneConfig(scheduler=Scheduler(), reuse_actors=True, max_concurrent_trials=1)
    run_config = tune.RunConfig(storage_path=str(tmp_path_factory.mktemp("tune")), verbose=0)
    space = {"n": tune.grid_search([3, 2, 1, 0])}
    tune.Tuner(trainable, param_space=space, tune_config=settings, run_config=run_config).fit()
    return seen


def test_private_head(private_ray):
    commands = " ".join(part for each in psutil.Process().children(recursive=True) for part in each.cmdline())
    assert "gcs_server" in commands
    assert "dashboard/dashboard.py" not in commands
    assert "autoscaler/_private/monitor.py" not in commands
    assert ray.get_runtime_context().gcs_address.startswith("127.0.0.1:")


def test_usable_cpus():
    assert 1 <= ray_internals.usable_cpus() <= os.cpu_count()


def test_autoscaler_v1_report(private_ray):
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_put

    assert ray_internals.autoscaler_v1_report() == {}
    _internal_kv_put(DEBUG_AUTOSCALING_STATUS, '{"autoscaler_report": {"pending_nodes": [1]}}')
    assert ray_internals.autoscaler_v1_report() == {"pending_nodes": [1]}


def test_forget_finished_trials(seen_by_a_scheduler):
    assert seen_by_a_scheduler["trials kept"] == [0, 0, 0]


def test_trial_error(seen_by_a_scheduler):
    [error] = seen_by_a_scheduler["errors"]
    assert error.endswith("ZeroDivisionError: division by zero")


def test_forget_token(private_ray, monkeypatch):
    from ray._raylet import AuthenticationTokenLoader

    loader = AuthenticationTokenLoader.instance()
    try:
        with monkeypatch.context() as patch:
            patch.setenv("RAY_AUTH_TOKEN", "another")
            assert loader.get_raw_token() != "another"
            ray_internals.forget_token()
            assert loader.get_raw_token() == "another"
    finally:
        ray_internals.forget_token()


def test_hide_sigterm_warning(private_ray):
    from ray._private import worker

    shown = BufferingHandler(100)
    worker.logger.addHandler(shown)
    try:
        for hides in (False, True):
            ray_internals.hide_sigterm_warning() if hides else worker.logger.filters.clear()
            shown.flush()
            ThreadPoolExecutor().submit(ray.init, ignore_reinit_error=True).result()
            assert any("SIGTERM" in each.getMessage() for each in shown.buffer) != hides
    finally:
        worker.logger.removeHandler(shown)


def test_in_ray_job_and_keep_files_from_workers(monkeypatch):
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

    assert not ray_internals.in_ray_job()
    monkeypatch.setenv(RAY_JOB_CONFIG_JSON_ENV_VAR, '{"runtime_env": {"working_dir": "gcs://a.zip"}, "metadata": {}}')
    assert ray_internals.in_ray_job()
    ray_internals.keep_files_from_workers()
    assert json.loads(os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR]) == {"runtime_env": {}, "metadata": {}}


def test_setup_hook():
    from ray._private.runtime_env.setup_hook import export_setup_func_module

    assert ray_internals.setup_hook(json.loads) == export_setup_func_module({}, "json.loads")["env_vars"]


def test_package_name(tmp_path):
    from ray._private.runtime_env.packaging import get_uri_for_package

    (archive := tmp_path / "files.zip").write_bytes(b"any")
    names = [get_uri_for_package(archive), f"gcs://{ray_internals.package_name(b'any')}"]
    assert len({re.sub(r"[0-9a-f]{16,}", "HASH", name) for name in names}) == 1


def test_search_tuner(private_ray, monkeypatch, tmp_path):
    from ray.tune.utils.util import warn_if_slow

    def trainable(config):
        return {"sent": " ".join(ray.get_runtime_context().runtime_env["env_vars"])}

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    with ray_internals.search_tuner():
        assert warn_if_slow("step").threshold == 60
        [result] = tune.Tuner(trainable, run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0)).fit()
    assert "PL_DISABLE_FORK" in result.metrics["sent"]
    assert "AWS" not in result.metrics["sent"]
