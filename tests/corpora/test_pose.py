"""Poses need no media library, so they also carry the tests of the cache and of replaying a recipe."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from flocktune.trainer.corpora import Clip
from flocktune.trainer.corpora.clip import Fault, FaultError
from flocktune.trainer.data.recipe import PoseStep
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction import Recipe, Replay, build_recipe, clip_from_files, read_recipe
from flocktune.trainer.extraction.cache import CacheKeys, run_here
from flocktune.trainer.extraction.pipeline import build_table
from flocktune.trainer.extraction.pose import pose_files, pose_matrix
from tests.corpora.helpers import person, shared, touch, write_poses


def matrix(folder, frames, **fields):
    return pose_matrix(Clip(pose=write_poses(folder, frames), **fields), PoseStep())


def test_real_openpose_files():
    folder = shared("openpose_json") / "tall_man"
    people = [json.loads(path.read_text())["people"][0] for path in sorted(folder.iterdir())]
    joints = np.array([one["pose_keypoints_2d"] for one in people]).reshape(135, 25, 3)
    xy = np.where(joints[..., 2:] < 0.1, np.nan, joints[..., :2])
    expected = (xy - np.nanmedian(xy[:, 1], axis=0)) / np.nanmedian(np.hypot(*(xy[:, 2] - xy[:, 5]).T))
    ours = pose_matrix(Clip(pose=folder), PoseStep())
    assert ours.shape == (135, 156)
    np.testing.assert_allclose(ours[:, :16], expected[:, [0, 1, 2, 5, 15, 16, 17, 18]].reshape(135, 16), atol=1e-5)
    assert np.isnan(ours[:, 16:]).all()  # this run of OpenPose had no face points


@pytest.mark.parametrize("joints", [25, 18])
def test_position_and_scale_make_no_difference(tmp_path, joints):
    near = matrix(tmp_path / "a", [[person(300 + 20 * n, 200, 100, joints, unseen=[0])] for n in range(3)])
    far = matrix(tmp_path / "b", [[person(0.5 + 0.02 * n, 0.1, 0.1, joints, unseen=[0])] for n in range(3)])
    np.testing.assert_allclose(near, far, atol=1e-5)
    np.testing.assert_allclose(near[:, 2], [-0.2, 0, 0.2], atol=1e-6)
    assert np.isnan(near[:, :2]).all()
    assert np.isfinite(near[:, 2:]).all()


def test_one_person_is_followed(tmp_path):
    speaker, other = person(600, 200, 100), person(100, 200, 80)
    frames = [[other, speaker], [speaker, person(100, 200, 150)], [other], [], [other, speaker]]
    alone = matrix(tmp_path / "a", [[speaker], [speaker], [], [], [speaker]])
    np.testing.assert_array_equal(matrix(tmp_path / "b", frames), alone)
    assert np.isfinite(matrix(tmp_path / "b", frames, half="left")[2]).all()
    assert len(matrix(tmp_path / "b", frames, start=0.1, end=0.4, pose_fps=10)) == 3


def test_a_bystander_who_is_first_alone_is_not_followed(tmp_path):
    speaker = [[]] * 3 + [[person(600 + n, 200, 100, unseen=[2, 5] * (n == 4))] for n in range(7)]
    frames = [[person(450, 200, 50), *people] for people in speaker]
    np.testing.assert_array_equal(matrix(tmp_path / "a", frames), alone := matrix(tmp_path / "b", speaker))
    assert np.isfinite(alone[3:, 2]).all()


@pytest.mark.parametrize(
    ("people", "cause"),
    [([], "nobody found"), ([person(unseen=[2])], "no neck and shoulders"), ([{"pose_keypoints_2d": [1]}], "corrupt")],
)
def test_bad_poses(tmp_path, people, cause):
    with pytest.raises(FaultError, match=cause):
        matrix(tmp_path, [people])


@pytest.fixture
def extract(tmp_path):
    """Forty clips in one flat folder."""
    for n in range(40):
        write_poses(tmp_path / "poses", [[person(n * frame, 0, 50)] for frame in range(3)], f"v{n}")
    rows = "".join(f"{n},sad,poses/v{n}\n" for n in range(40))
    manifest = touch(tmp_path, "clips.csv", text=f"id,label,pose\n{rows}")

    def run(runner=run_here, **settings):
        recipe = build_recipe("branchformer", settings)
        return build_table(manifest, tmp_path / "table.parquet", recipe, runner=runner, cache=tmp_path / "cache")

    return run


def test_the_cache_goes_by_content_and_settings(tmp_path, extract):
    assert extract().computed == 40
    first = (tmp_path / "table.parquet").read_bytes()
    assert extract(runner=None).computed == 0
    assert (tmp_path / "table.parquet").read_bytes() == first
    assert extract(runner=None, frames=1).columns["pose"].sequence is False

    entry = next((tmp_path / "cache").rglob("*.npy"))
    entry.write_bytes(entry.read_bytes()[:-8])
    assert extract().computed == 1
    assert (tmp_path / "table.parquet").read_bytes() == first
    write_poses(tmp_path / "poses", [[person(7, 7, 7)]], "v3")
    assert extract().computed == 1
    assert extract(min_confidence=0.5).computed == 40


def test_an_interrupted_run_goes_on(tmp_path, extract):
    def interrupted(recipe, requests):
        yield from run_here(recipe, requests[:15])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract(interrupted)
    assert not (tmp_path / "table.parquet").exists()
    assert extract().computed == 25


def test_a_hopeless_run_stops_early_and_passing_faults_are_not_cached(extract):
    def failing(recipe, requests):
        return ((request, {"pose": Fault("disk gone", cacheable=False)}) for request in requests)

    with pytest.raises(DataError, match=r"30 of the first 30 clips.*disk gone"):
        extract(failing)
    assert extract().computed == 40


def test_replaying_the_recipe_gives_the_tables_row(tmp_path, extract):
    table = extract(frames=2, pool="mean_std").table
    folder = write_poses(tmp_path / "new", [[person(5 * frame, 0, 50)] for frame in range(3)])
    replay = Replay(read_recipe(table))
    row = pq.read_table(table)["pose"][5].as_py()
    np.testing.assert_array_equal(replay.features(clip_from_files(folder)).features["pose"], row)
    assert replay.features(clip_from_files(text="hello")).missing == {"pose": Fault("not given")}


def test_a_released_recipe_replays_and_only_unchanged_steps_keep_their_cached_features(tmp_path):
    stored = json.loads(build_recipe("branchformer").to_json()) | {"version": 1}
    del stored["feature_names"]
    recipe = Recipe.from_json(json.dumps(stored))
    clip = Clip(pose=write_poses(tmp_path / "poses", [[person()]]), video=touch(tmp_path, "a.mp4", text="video"))
    assert (recipe.version, Replay(recipe).features(clip, ["pose"]).features["pose"].shape) == (1, (1, 156))
    released = {"audio": "0eff39c2", "visual": "983f5de2", "pose": "d2e14be7"}  # the keys that 0.2.0 makes
    sources = {"audio": "video", "visual": "video", "pose": "pose"}
    assert [name for name in released if CacheKeys(recipe).key(name, clip, sources[name])[:8] == released[name]] == [
        "audio"
    ]


def test_a_missing_frame_does_not_end_the_clip(tmp_path):
    for frame in (1, 2, 5):
        (tmp_path / f"clip_{frame:012d}_keypoints.json").touch()
    (tmp_path / f"clip_2_{0:012d}_keypoints.json").touch()
    assert [int(path.name.split("_")[1]) for path in pose_files(Clip(pose=tmp_path / "clip"))] == [1, 2, 5]
