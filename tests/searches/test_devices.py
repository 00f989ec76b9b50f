"""A worker that holds a GPU never trains on the CPU instead. The GPUs here are logical: Ray only counts them."""

import os
from contextlib import closing

import pytest
import torch

from benchmarks.harness import flocktune, journal, summary_of, write_config
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.tasks import task_for
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.errors import DeviceError
from tests.corpora.helpers import person, touch, write_poses
from tests.tasks.driving import start_runner, train

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can't use a GPU")


@pytest.mark.usefixtures("runs")
def test_a_search_stops_before_any_training_and_its_remedy_works(tmp_path):
    write_synthetic_table(tmp_path / "t.parquet", 360)
    search = {"folds": 1, "max_evaluations": 1, "test_seeds": 1}
    values = {"model": {"width": 8}, "training": {"max_epochs": 1}, "cluster": {"workers": 1}}
    config, run = write_config(tmp_path, data={"table": "t.parquet"}, search=search, **values), tmp_path / "run"
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    result = flocktune("search", config, "--run-dir", run, env=environment)
    assert result.returncode == 1
    assert "holds a GPU that torch" in result.stderr
    assert "--set cluster.gpus_per_worker=0" in result.stderr
    assert "Traceback" not in result.stderr
    assert journal(run, "move") == []
    summary = summary_of("resume", run, "--set", "cluster.gpus_per_worker=0", env=environment)
    assert (summary["state"], list(summary["devices"])) == ("finished", ["CPU"])


def test_an_objective_that_uses_torch_is_held_to_the_same(tmp_path, monkeypatch):
    (tmp_path / "uses_gpu.py").write_text("import torch\n\ndef score(params, fold):\n    return 1.0\n")
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, objective={"function": "uses_gpu.py:score"}, space={"x": {"uniform": [0, 1]}})
    preparation = prepare(task_for(load_config(config, {})), "any.yaml")
    with pytest.raises(DeviceError, match="gpus_per_worker=0"):
        start_runner(preparation, gpus=1)
    with closing(start_runner(preparation)) as runner:
        assert (train(runner, [Assignment("job", {}, 0, 0)])[0].metrics, runner.device) == ({"score": 1.0}, "CPU")


def test_extraction_stops_too(tmp_path):
    write_poses(tmp_path / "poses", [[person(1, 0, 9)]])
    manifest, out = touch(tmp_path, "clips.csv", text="id,label,pose\na,sad,poses\n"), tmp_path / "t.parquet"
    command = ("extract", manifest, "--preset=branchformer", f"--cache={tmp_path}/cache", f"--out={out}")
    refused = flocktune(*command, env=os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'})
    assert (refused.returncode, "holds a GPU that torch" in refused.stderr, out.exists()) == (2, True, False)
    assert "Computed on: CPU" in flocktune(*command).stdout
