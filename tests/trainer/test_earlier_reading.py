"""A search that 0.2.0 began keeps the split and the modalities that it had, whatever today's rules would choose."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flocktune.orchestrator.config.keys import allowed_changes
from flocktune.orchestrator.config.loading import validate_config
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.storage.older_formats import upgraded
from flocktune.orchestrator.tasks import task_for
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.files.node_cache import file_fingerprint

RELEASED_SPLIT = "fe7d0103cd2b81f068066af1efa54f67"  # what 0.2.0 gave for this table, with two folds and seed 0


def write_table(path):
    """With copies, a split, speakers, padding, a tensor and the label's copy, none of which 0.2.0 saw."""
    rng, rows = np.random.default_rng(0), np.arange(120)
    origin, frames = rows % 60, rng.normal(size=(60, 4, 3))
    frames[:, 2:] = 0
    columns = {
        "label": origin // 10 % 2,
        "group": rows % 10,
        "mode": np.array(["test", "test", "valid", *["train"] * 7])[rows % 10],
        "a": rng.normal(size=(60, 4))[origin].tolist(),
        "b": pa.FixedShapeTensorArray.from_numpy_ndarray(rng.normal(size=(120, 2, 2))),
        "frames": frames[origin].tolist(),
        "score": (origin[:, None] // 10 % 2 * 1.0).tolist(),
    }
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("split", [{"split": None}, {}], ids=["from its folder", "from its config"])
def test_it_resumes_as_it_began(split, tmp_path):
    write_table(path := tmp_path / "t.parquet")
    values = {"name": "t", "search": {"folds": 2}}
    before, config = (validate_config(values | {"data": {"table": path, **data}}) for data in ({"split": None}, split))
    assert allowed_changes(before.stored(), config.stored()) == []
    modalities = {name: {} for name in ("a", "frames", "score")}
    described = {"fingerprint": file_fingerprint(path), "split_fingerprint": RELEASED_SPLIT, "modalities": modalities}
    stored = {
        "dataset": described | {"parts": {"train": {"groups": None}}},
        "space": {"dropout": {"uniform": [0, 0.5]}},
    }
    earlier = upgraded(stored, before.stored())
    assert prepare(task_for(config), "t", earlier).record == earlier
    described = earlier["dataset"]
    dataset = prepare_dataset(config.data, 2, 0, like=described)
    assert dataset.is_as(described)
    assert (dataset.modalities, dataset.groups, set(dataset.open_table()[1].lengths())) == (
        tuple(modalities),
        None,
        {4},
    )
    assert prepare_dataset(config.data, 2, 0, like=dataset.describe()).is_as(described)


def test_the_rows_of_an_experiment_share_the_split_of_the_whole(tmp_path):
    write_table(path := tmp_path / "t.parquet")

    def read(modalities, like=None):
        data = {"table": path, "modalities": modalities, "split": None, "group": None}
        return prepare(task_for(validate_config({"name": "t", "data": data})), "t", like=like).record["dataset"]

    whole = read(["a", "b"])
    assert read(["b"])["split_fingerprint"] != whole["split_fingerprint"] == read(["b"], whole)["split_fingerprint"]
