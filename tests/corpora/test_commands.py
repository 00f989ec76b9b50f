import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from flocktune.orchestrator.cli.main import main
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction import PRESETS, Recipe, build_recipe
from tests.corpora.helpers import touch


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "corpus/03-01-05-01-01-01-12.wav", "corpus/03-01-02-01-01-01-12.wav")
    touch(tmp_path, "mine.csv", text="id,label,audio\na,sad,a.wav\n")
    return lambda command: CliRunner().invoke(main, command.split())


def test_prepare_then_extract(run):
    result = run("prepare ravdess corpus --labels six --out clips.tsv")
    assert result.exit_code == 0
    assert "kept: angry 1\n" in result.stdout
    assert "dropped, not in the label map six: calm 1\n" in result.stdout
    np.savez("x.npz", **{"03-01-05-01-01-01-12": np.ones((9, 3))})
    result = run("extract clips.tsv --features visual=x.npz --set visual.frames=4 --out table.parquet")
    assert result.exit_code == 0
    assert "visual: up to 4 frames of 3" in result.stdout


def test_without_the_extra_the_install_command_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    result = run("extract mine.csv --preset ecmaf --out table.parquet")
    assert result.exit_code == 2
    assert "pip install '.[media]'" in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prepare savee corpus --out a.csv", "they are crema-d"),
        ("prepare ravdess --out a.csv", "needs its ROOT"),
        ("prepare ravdess nowhere --out a.csv", "no such folder"),
        ("prepare ravdess corpus --out a.xlsx", "must end in .csv"),
        ("prepare ravdess corpus --out mine.csv/a.csv", "not a writable folder"),
        ("prepare ravdess corpus --labels seven --out a.csv", "own, six"),
        ("extract mine.csv --out a.parquet", "give --preset"),
        ("extract mine.csv --preset ecmaf --out .", "must end in .parquet"),
        ("extract mine.csv --preset ecmaf --modalities text --out a.parquet", "no clip has a source for text"),
        ("extract mine.csv --preset ecmaf --set audio.fps=5 --out a.parquet", "'audio.fps' is unknown"),
        ("extract mine.csv --preset ecmaf --set pose.frames=5 --out a.parquet", "not one of the modalities"),
        ("extract mine.csv --preset ecmaf --set frames=0 --out a.parquet", "from 1 to 4096, or all"),
        ("extract mine.csv --preset ecmaf --set fps=nan --out a.parquet", "a number from 0.1 to 120"),
        ("extract mine.csv --preset ecmaf --set pool=max --out a.parquet", "mean or mean_std"),
        ("extract mine.csv --preset ecmaf --address nowhere --out a.parquet", "HOST:PORT"),
        ("extract mine.csv --features label=x.npz --out a.parquet", "name of another column"),
    ],
)
def test_bad_input_exits_2(run, command, message):
    result = run(command)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipe_survives_storage(preset):
    recipe = build_recipe(preset, {"visual.layer": "3", "denoise": "false", "frames": "all"}, {"extra": "x.npz"})
    assert Recipe.from_json(recipe.to_json()) == recipe
    with pytest.raises(DataError, match="recipe version 99"):
        Recipe.from_json(json.dumps(json.loads(recipe.to_json()) | {"version": 99}))
    with pytest.raises(DataError, match="damaged"):
        Recipe.from_json(recipe.to_json().replace("face", "nose"))
