import pytest

from tests.tasks.driving import RUNNERS


@pytest.fixture(autouse=True)
def runners_closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a runner changes the working directory
    yield
    while RUNNERS:
        RUNNERS.pop().close()
