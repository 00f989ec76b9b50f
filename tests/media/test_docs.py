"""The manual's examples that decode or encode, on synthetic clips with the real models. The rest are in tests/docs."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from flocktune.cluster.connection import connect
from flocktune.orchestrator.extraction import api
from tests.corpora.helpers import csv_rows, person, touch, write_poses
from tests.docs.exceptions import NEED_MEDIA, to_run
from tests.docs.pages import ROOT
from tests.docs.reader import Reader
from tests.media.helpers import tone, write_video, write_wav
from tests.media.test_csd import write_csd

ALL_THREE = {"visual", "audio", "text"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The clips show no face, so every preset takes the whole picture. One worker loads the models."""
    folder, build_recipe = tmp_path_factory.mktemp("manual"), api.build_recipe

    def without_a_detector(preset, settings, features, modalities):
        uncropped = {"visual.detector": "none"} if preset and "visual" not in (features or {}) else {}
        return build_recipe(preset, {**(settings or {}), **uncropped}, features, modalities)

    shutil.copytree(ROOT / "examples", folder / "examples")
    with connect(None), pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(api, "build_recipe", without_a_detector)
        run_on_ray = api.run_on_ray
        patch.setattr(api, "run_on_ray", lambda *given, **options: run_on_ray(*given, **options | {"workers": 1}))
        yield folder


@pytest.fixture(scope="module")
def crema_d(project):
    """Six actors, each with one frame and half a second of two emotions."""
    random = np.random.default_rng(0)  # a search refuses clips that are copies, or that spell out their label
    for emotion in ("HAP", "SAD"):
        for actor in range(1001, 1007):
            name = f"{actor}_DFA_{emotion}_XX"
            picture = random.integers(256, size=(4, 4, 3), dtype=np.uint8).repeat(16, axis=0).repeat(16, axis=1)
            video = write_video(project / "take.mkv", [picture], sound=tone(0.5))
            write_wav(touch(project, f"home/CREMA-D/AudioWAV/{name}.wav"), tone(0.5, random.uniform(200, 2000)))
            shutil.copy(video, touch(project, f"home/CREMA-D/VideoFlash/{name}.flv"))
    shutil.copy(video, "new.mp4")
    with pytest.MonkeyPatch.context() as patch:
        return Reader(patch).follow(to_run("crema-d", media=True))


def test_no_other_page_is_left_to_this_file():
    assert set(NEED_MEDIA) == {"crema-d", "extraction", "predicting"}


def test_crema_d(crema_d):
    table = pq.read_table("runs/crema-d/features.parquet")
    assert (table.num_rows, {table[name].null_count for name in ("visual", "audio")}) == (12, {0})
    assert "The winner is an ensemble" in crema_d.printed["search"]


def test_predicting(crema_d, monkeypatch, capsys):
    (header,) = Path("runs").glob("*/run.json")
    for name in ("a", "b"):
        touch(Path("clips"), f"{name}.txt", text="The surface is slick")
        shutil.copy("new.mp4", f"clips/{name}.mp4")
        write_poses(Path("openpose"), [[person()]], name)
    Reader(monkeypatch, {"runs/first": str(header.parent)}).follow(to_run("predicting", media=True))
    assert [row["id"] for row in csv_rows(Path("predictions.csv"))] == ["clips/a.mp4", "clips/b.mp4"]
    assert "new.mp4" in capsys.readouterr().out


def test_extraction(crema_d, project, monkeypatch):
    rows = "1,happy,home/CREMA-D/VideoFlash/1001_DFA_HAP_XX.flv,home/CREMA-D/AudioWAV/1001_DFA_HAP_XX.wav"
    touch(project, "clips.csv", text=f"id,label,video,audio,text\n{rows},Don't forget a jacket")

    mosei, times = touch(project, "CMU-MOSEI/README").parent, np.arange(40) / 10
    write_csd(mosei / "CMU_MOSEI_Labels.csd", "All Labels", [[0, 1], [2, 3]], [[1, 2, 0, 0, 0, 0, 0]] * 2)
    for name in ("COVAREP", "VisualFacet42", "TimestampedWordVectors"):
        write_csd(mosei / f"CMU_MOSEI_{name}.csd", name, np.column_stack([times, times + 0.1]), np.ones((40, 2)))

    take = write_wav(touch(project, "RAVDESS/Actor_01/03-01-03-01-01-01-01.wav"), tone(0.5))
    touch(project, "face_scores.csv", text=f"audio_name,face_0,face_1\n{take.stem},0.25,0.75")

    names = Reader(monkeypatch).follow(to_run("extraction", media=True)).names
    assert set(names["clip"].features) == ALL_THREE
    assert ALL_THREE.issubset(pq.read_schema("mosei.parquet").names)
    (row,) = pq.read_table("ravdess.parquet").to_pylist()
    assert (row["visual"], len(row["audio"])) == ([0.25, 0.75], 768)
