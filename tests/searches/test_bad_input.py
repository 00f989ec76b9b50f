"""Bad input exits 2 with one message, before Ray starts, and leaves nothing behind."""

import re
import subprocess
import sys

import pytest

from benchmarks.harness import flocktune, write_config
from flocktune.orchestrator.cli.main import main
from flocktune.trainer.data.synthetic import write_synthetic_table
from tests.searches.projects import SPACE

TABLE = {"table": "table.parquet"}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"data": {"table": "absent.parquet"}}, "absent.parquet"),
        ({"data": TABLE | {"label": "emotion"}}, "emotion"),
        ({"data": TABLE, "search": {"folds": 40}}, "speaker"),
        ({"data": TABLE, "space": {"dropout": {"uniform": [0.5, 0.5]}}}, "dropout: the range [0.5, 0.5] is empty"),
        ({"data": TABLE, "space": {"dropuot": {"uniform": [0, 0.5]}}}, "did you mean dropout?"),
        ({"data": TABLE, "space": {"dropout": {"uniform": [0, 2]}}}, "space.dropout: dropout is 2.0"),
        ({"data": TABLE, "space": {"weights": {"simplex": ["visual", "pose"]}}}, "one weight for each of"),
        ({"data": TABLE, "search": {"points": [{"dropout": 0.9}]}}, "search.points.0: dropout: 0.9 is outside"),
        ({"data": TABLE, "search": {"warm_start": "nowhere"}}, "search.warm_start"),
        ({"data": TABLE, "tracking": {"uri": "./mlruns"}}, "tracking.uri"),
        ({"objective": {"function": "absent.py:score"}, "space": SPACE}, "absent.py does not exist"),
        ({"objective": {"function": "train.py:scor"}, "space": SPACE}, "no function named scor"),
        ({"objective": {"function": "train.py:score"}, "space": SPACE}, "must take (params, fold)"),
    ],
)
def test_bad_input(tmp_path, config, named):
    write_synthetic_table(tmp_path / "table.parquet", rows=360)
    (tmp_path / "train.py").write_text("def score():\n    return 1\n")
    result = flocktune("search", write_config(tmp_path, **config), "--run-dir", tmp_path / "run", "--json")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert named in result.stderr
    assert not (tmp_path / "run").exists()
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize("command", ["resume", "status"])
def test_a_folder_that_holds_no_search(tmp_path, command):
    result = flocktune(command, tmp_path)
    assert (result.returncode, "not a run folder" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["status", "tests/fixtures/run-format-1"]])
def test_light_commands_load_no_heavy_library(arguments, pytestconfig):
    code = "from flocktune.orchestrator.cli.main import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", code, *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True, cwd=pytestconfig.rootpath).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "numpy"}


def test_the_help_names_every_command():
    listed = re.findall(r"^  (\w+)  ", flocktune("--help").stdout, re.M)
    assert sorted(listed) == sorted(name for name, command in main.commands.items() if not command.hidden)
