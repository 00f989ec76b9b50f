"""The short forms of `python -m benchmarks.cluster`."""

import json

import pytest

from benchmarks.cluster.__main__ import SLURM_PROGRAMS, demonstrate
from benchmarks.cluster.hosts import missing_requirements

pytestmark = pytest.mark.timeout(900)


def claims_that_hold(story, folder, *programs):
    if missing := missing_requirements(*programs):
        pytest.skip(f"needs {', '.join(missing)}")
    assert demonstrate(story, folder) == 0
    return {each["claim"] for each in json.loads((folder / "results.json").read_text()) if each["holds"]}


def test_a_search_outlives_its_workers_and_its_head(tmp_path):
    assert claims_that_hold("lost_nodes", tmp_path) >= {
        "Ray refuses a client with no token",
        "a node that joins is used",
        "no reported fold is lost",
        "MLflow has one run for each evaluation",
        "no secret is in a log or a disk",
    }


def test_a_slurm_job_resumes_unless_it_is_cancelled(tmp_path):
    assert claims_that_hold("preemption", tmp_path, *SLURM_PROGRAMS) >= {
        "a preempted job resumes",
        "a cancelled job stays cancelled",
        "no reported fold is lost",
    }
