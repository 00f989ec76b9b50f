"""Sorting files into clips, and what is refused before any of them is decoded. tests/media decodes real ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from flocktune.orchestrator.serving.classifier import predict
from flocktune.orchestrator.serving.inputs import clips_from_files
from flocktune.trainer.data.recipe import METADATA_KEY
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction import build_recipe
from flocktune.trainer.extraction.pipeline import build_table
from tests.corpora.helpers import person, touch, write_poses
from tests.serving.runs import command, finished_run, refusal


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("words.txt a.mp4 poses", ["a.mp4 poses words.txt"]),
        ("a.mp4 b.wav", ["a.mp4", "b.wav"]),
        ("a.mp4 b.mp4 b.txt sound/a.WAV", ["a.mp4 sound/a.WAV", "b.mp4 b.txt"]),
        ("1/a.mp4 2/a.mp4 2/a.txt", ["1/a.mp4", "2/a.mp4 2/a.txt"]),
        ("a.mp4 b.mp4 a", ["a.mp4 a", "b.mp4"]),
        ("a.mp4 b.mp4 corpus", ["a.mp4 corpus/a", "b.mp4 corpus/b"]),
        ("b.mp4 corpus", ["b.mp4 corpus/b"]),
        ("a poses", ["a", "poses"]),
    ],
)
def test_files_are_sorted_into_clips(tmp_path, monkeypatch, names, expected):
    monkeypatch.chdir(tmp_path)
    for name in names.split():
        if "." in name:
            touch(Path(), name, text=name)
    for folder, video in [("a", "x"), ("poses", "y"), ("corpus", "a"), ("corpus", "b")]:
        write_poses(Path(folder), [[]], video)
    clips = clips_from_files(list(map(Path, names.split())), None)
    found = [" ".join(str(each) for each in (clip.video, clip.audio, clip.pose, clip.text) if each) for clip in clips]
    assert (found, [clip.id for clip in clips]) == (expected, [each.split()[0] for each in expected])


def test_a_folder_of_videos_is_not_taken_for_poses(tmp_path):
    with pytest.raises(DataError, match="no OpenPose file named after a clip"):
        clips_from_files([touch(tmp_path, "a.mp4"), tmp_path], None)


def test_a_clip_without_the_source_of_a_modality_is_refused(table, tmp_path):
    (tmp_path / "elsewhere.npz").touch()
    recipe = build_recipe("ecmaf", features={"audio": tmp_path / "elsewhere.npz"})
    recipe = replace(recipe, steps={name.title(): step for name, step in recipe.steps.items()})
    rows = pq.read_table(table).replace_schema_metadata({METADATA_KEY: recipe.to_json()})
    pq.write_table(rows, tmp_path / "table.parquet")
    run, video = finished_run(tmp_path, tmp_path / "table.parquet"), touch(tmp_path, "a.mp4", "a.wav")
    assert "'audio', which was computed outside flocktune" in refusal(run, video, "--text=Hello")
    assert "a.mp4: the winner uses 'text', for which it needs --text" in refusal(run, video, "--without=audio")
    assert "needs a video. To predict" in refusal(run, tmp_path / "a.wav", "--text=Hello", "--without=audio")


@pytest.fixture(scope="module")
def poses(tmp_path_factory):
    """A table really extracted from synthetic OpenPose files, which need no media library."""
    root, lines = tmp_path_factory.mktemp("poses"), ["id,label,pose"]
    for number in range(40):
        write_poses(root / f"c{number}", [[person(x=number * step / 40)] for step in range(2 + number % 3)])
        lines.append(f"c{number},{'calm' if number < 20 else 'angry'},c{number}")
    recipe = build_recipe("branchformer", {"frames": 3}, modalities=["pose"])
    build_table(touch(root, "clips.csv", text="\n".join(lines)), root / "table.parquet", recipe, cache=root / "cache")
    return root


@pytest.mark.parametrize("released", [False, True])
def test_only_a_released_run_folder_needs_its_table_for_the_recipe(poses, tmp_path, released):
    (table := tmp_path / "table.parquet").write_bytes((poses / "table.parquet").read_bytes())
    run, clips = finished_run(tmp_path, table, released=released), [poses / "c5", poses / "c31"]
    expected = predict(run, table).probabilities[[5, 31]]
    assert np.ptp(expected, axis=0).min() > 1e-4
    np.testing.assert_allclose(predict(run, *clips).probabilities, expected, atol=1e-6)
    table.write_bytes(b"another table")
    if released:
        assert "has changed since the search" in refusal(run, *clips)
    else:
        np.testing.assert_allclose(predict(run, *clips).probabilities, expected, atol=1e-6)


def test_one_bad_clip_costs_only_its_own_prediction_and_exits_2(poses, tmp_path):
    run, empty = finished_run(tmp_path, poses / "table.parquet"), write_poses(tmp_path / "empty", [[]])
    result = command("predict", run, empty, poses / "c3")
    assert (result.exit_code, result.stdout.startswith(f"{poses / 'c3'}: ")) == (2, True)
    assert f"no prediction for {empty}: pose: nobody found" in result.stderr
    assert "nobody found" in refusal(run, empty)
