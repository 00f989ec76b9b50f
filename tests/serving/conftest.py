import pytest

from flocktune.trainer.data.synthetic import write_synthetic_table


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Synthetic: a vector, two ragged sequences, and nulls in each."""
    path = tmp_path_factory.mktemp("data") / "table.parquet"
    write_synthetic_table(path, rows=240, speakers=12, features=(6, 4, 3), frames=(0, 5, 3), missing=0.15, signal=2)
    return path
