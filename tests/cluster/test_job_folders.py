"""A job's checkpoints, files and logs, from nodes that don't see the run folder."""

import json
import os

import pytest

from benchmarks.harness import FLOCKTUNE, launch, wait_until, write_config
from flocktune.orchestrator import search_status
from tests.cluster.servers import RayCluster, end
from tests.searches.projects import mirrored

TRAIN = """
import hashlib, os, time
import mlflow

def train(params, job):
    weights, digest = job.directory / "weights", job.directory / "digest"
    if job.step:
        assert hashlib.sha256(weights.read_bytes()).hexdigest() == digest.read_text()
    mlflow.log_param(f"began_at_{job.step}", os.path.basename(os.environ["HOME"]))
    for epoch in range(job.step, 5):
        with open(os.path.expanduser("~/../epochs"), "a") as file:
            file.write(str(epoch))
        if epoch == 3 and os.environ["HOME"].endswith("node-1"):
            time.sleep(600)
        weights.write_bytes(os.urandom(20 << 20))
        digest.write_text(hashlib.sha256(weights.read_bytes()).hexdigest())
        job.report(epoch, checkpoint=True)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hide the run folder from a node")
def test_a_checkpoint_outlives_its_node(tmp_path):
    with RayCluster(tmp_path, RAY_health_check_initial_delay_ms="0", RAY_health_check_period_ms="500") as cluster:
        first, run = cluster.add_node(gpus=0, cpus=1), cluster.projects / "run"
        (cluster.projects / "train.py").write_text(TRAIN)
        config = write_config(
            cluster.projects,
            objective={"function": "train.py:train"},
            space={"x": {"uniform": [0, 1]}},
            search={"max_evaluations": 1},
            cluster={"address": f"127.0.0.2:{cluster.port}", "workers": 1},
        )
        environment = cluster.client | {"RAY_AUTH_MODE": "token"}
        with launch(FLOCKTUNE, "search", config, "--run-dir", run, "--json", env=environment) as driver:
            wait_until(lambda: driver.poll() is not None or list(run.glob("logged/*/*.json")))
            wait_until(lambda: (tmp_path / "epochs").read_text() == "0123", 60)
            end(first)
            cluster.add_node(gpus=0, cpus=1)
            summary = json.loads(driver.communicate()[0])
        cluster.processes.remove(first)
    assert (summary["state"], summary["best"]["score"], summary["retries"]) == ("finished", 4, 0)
    assert (tmp_path / "epochs").read_text() == "012334"
    assert (run / "winner/weights").stat().st_size == 20 << 20
    params = mirrored(search_status(run))[1][0].data.params
    assert (params["began_at_0"], params["began_at_3"]) == ("node-1", "node-2")
