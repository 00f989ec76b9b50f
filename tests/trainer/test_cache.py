import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flocktune.trainer.data import cache, convert
from flocktune.trainer.errors import DataError
from flocktune.trainer.files import node_cache
from tests.trainer.helpers import dataset_from, table_columns


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    convert_column, columns = convert.convert_column, []
    monkeypatch.setattr(convert, "convert_column", lambda *args: (columns.append(args[1]), convert_column(*args)))
    return columns


def test_the_same_content_is_converted_once_wherever_it_lies(conversions, tmp_path):
    first = dataset_from(tmp_path / "a", table_columns(), modalities=("face",))
    second = dataset_from(tmp_path / "b", table_columns())
    second.path.unlink()
    assert isinstance(second.open_table()[0].values, np.memmap)
    assert first.fingerprint == second.fingerprint
    assert conversions == ["face", "voice"]


def test_workers_on_a_node_without_the_cache_build_it_once(conversions, tmp_path):
    dataset = dataset_from(tmp_path, table_columns())
    expected = np.array(dataset.open_table()[1].values)
    shutil.rmtree(cache.cache_folder())
    conversions.clear()
    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(lambda _: dataset.open_table(), range(4)):
            np.testing.assert_array_equal(table[1].values, expected)
    assert conversions == ["face", "voice"]


@pytest.mark.parametrize("name", ["values.float32", "offsets.npy", "summary.json"])
@pytest.mark.parametrize("size", [0, 20])
def test_a_file_cut_short_is_rebuilt(name, size, conversions, tmp_path):
    dataset = dataset_from(tmp_path, table_columns(), modalities=("face",))
    (file,) = cache.cache_folder().rglob(name)
    file.write_bytes(file.read_bytes()[:size])
    assert dataset.open_table()[0].values.shape == (121, 4)
    assert conversions == ["face", "face"]


def test_a_table_that_changed_is_not_converted_under_its_old_name(conversions, tmp_path):
    dataset = dataset_from(tmp_path, table_columns())
    shutil.rmtree(cache.cache_folder())
    dataset_from(tmp_path, table_columns(rows=150))
    with pytest.raises(DataError, match="has changed"):
        dataset.open_table()


def test_the_least_recently_used_tables_are_dropped(conversions, tmp_path, monkeypatch):
    monkeypatch.setattr(node_cache, "ENTRIES_KEPT", 2)
    first, _ = (dataset_from(tmp_path / str(rows), table_columns(rows)) for rows in (120, 130))
    first.open_table()
    third = dataset_from(tmp_path, table_columns(140))
    assert {path.name for path in cache.cache_folder().iterdir() if path.is_dir()} == {
        first.fingerprint,
        third.fingerprint,
    }


def test_a_cache_that_cannot_be_written_says_what_to_set(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(DataError, match="XDG_CACHE_HOME"):
        dataset_from(tmp_path, table_columns())
