"""The short form of `python -m benchmarks.cluster`."""

import json

import pytest

from benchmarks.cluster.__main__ import demonstrate
from benchmarks.cluster.hosts import missing_requirements


@pytest.mark.timeout(900)
def test_a_search_outlives_its_workers_and_its_head(tmp_path):
    if missing := missing_requirements():
        pytest.skip(f"needs {', '.join(missing)}")
    assert demonstrate("lost_nodes", tmp_path) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert {each["claim"] for each in results if each["holds"]} >= {
        "Ray refuses a client with no token",
        "a node that joins is used",
        "no reported fold is lost",
        "MLflow has one run for each evaluation",
        "no secret is in a log or a disk",
    }
