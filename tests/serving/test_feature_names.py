"""Two tables that were joined from sheets meet in `predict`, `evaluate` and `explain`."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from flocktune.orchestrator import evaluate_winner, explain_winner, predict
from flocktune.orchestrator.extraction import extract_features
from flocktune.trainer.data.recipe import METADATA_KEY
from flocktune.trainer.saved_model import SavedModel
from tests.corpora.helpers import touch
from tests.serving.runs import command, finished_run

NAMES = ["pitch", "loudness", "jitter"]


def extracted(folder, names):
    """Each clip has two frames, pooled to a mean and a deviation. Only `pitch` tells its class."""
    noise = np.random.default_rng(0).normal(size=(120, 3))
    columns = dict(zip(NAMES, (noise + np.outer(np.arange(120) // 2 % 2, [3, 0, 0])).T, strict=True))
    values = np.column_stack([columns.get(name.lower(), noise[:, 2]) for name in names])
    lines = [",".join(map(str, [row // 2, row % 2, *each])) for row, each in enumerate(values)]
    sheet = touch(folder, "sheet.csv", text="\n".join([",".join(["id", "frame", *names]), *lines]))
    manifest = touch(folder, "clips.csv", text="id,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(60)))
    settings = {"frames": 1, "pool": "mean_std"}
    return extract_features(manifest, folder / "table.parquet", features={"audio": sheet}, settings=settings).table


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    run = finished_run(folder, extracted(folder, NAMES))
    (folder / "table.parquet").unlink()
    return run


def test_the_order_of_the_columns_makes_no_difference(run, tmp_path):
    same, other = extracted(tmp_path / "a", NAMES), extracted(tmp_path / "b", ["Jitter", "pitch", "loudness"])
    np.testing.assert_array_equal(predict(run, other).probabilities, predict(run, same).probabilities)
    np.testing.assert_array_equal(*map(SavedModel.load(run / "winner").predict, (other, same)))
    assert evaluate_winner(run, other, mlflow=False)["rows"] == evaluate_winner(run, same, mlflow=False)["rows"]
    assert explain_winner(run, other, [0]) == explain_winner(run, same, [0])


@pytest.mark.parametrize("name", ["predict", "evaluate", "explain"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (NAMES[:2], "'audio' lacks 'jitter'"),
        ([*NAMES[:2], "shimmer"], "and has 'shimmer'"),
        ([*NAMES, "f1"], "has 'f1'"),
    ],
)
def test_other_columns_are_refused_by_name(run, tmp_path, name, names, message):
    result = command(name, run, extracted(tmp_path, names), *["--no-mlflow"] * (name == "evaluate"))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_released_table_has_no_names_and_is_matched_by_position(run, tmp_path):
    rows = pq.read_table(table := extracted(tmp_path, NAMES))
    recipe = json.loads(rows.schema.metadata[METADATA_KEY]) | {"version": 1}
    del recipe["feature_names"], recipe["steps"]["audio"]["unpad"]
    pq.write_table(rows.replace_schema_metadata({METADATA_KEY: json.dumps(recipe)}), tmp_path / "old.parquet")
    result = predict(run, tmp_path / "old.parquet")
    np.testing.assert_array_equal(result.probabilities, predict(run, table).probabilities)
    assert "audio.version is 1, not 2" in result.notes[0]
    assert "matched by position" in result.notes[1]
