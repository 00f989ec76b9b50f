import pytest

from flocktune.trainer.data.synthetic import write_synthetic_table


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "table.parquet"
    write_synthetic_table(path, rows=360, signal=2)
    return path
