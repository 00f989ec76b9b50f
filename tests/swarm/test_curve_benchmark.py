"""The wrappers and measures of `python -m benchmarks.curves`, on a synthetic task."""

from itertools import count

import numpy as np
import pytest

from benchmarks.curves.runs import OURS, PEERS
from benchmarks.curves.simulation import simulate
from benchmarks.curves.tasks import CurveTask
from benchmarks.environments.remote import python_of
from flocktune.search_spaces import Space, Uniform

SPACE = Space({"x": Uniform(0, 1)})


@pytest.mark.parametrize("name", ["guided", *PEERS])
def test_an_optimizer_stops_jobs_and_improves(name):
    def curve(params):
        asked.append(params)
        return np.full(27, np.nan) if params["x"] < 0.1 else -abs(params["x"] - 0.7) - 1 / np.arange(1, 28)

    if (peer := getattr(PEERS.get(name), "keywords", {}).get("peer")) and not python_of(peer).exists():
        pytest.skip(f"needs {peer}'s own environment")
    asked, task = [], CurveTask(SPACE, 27, curve, -1 / 27, 1e-3, -1 / 27)
    trainings = 6 if name == "mobster" else 20  # it is slow
    first, last = simulate((OURS | PEERS)[name](task, 0, 2), task, 2, 0, [1, 27 * trainings])["seen"]
    assert len(asked) > 1.25 * trainings
    assert last < min(first, np.log(0.15 if name == "mobster" else 0.05))


def test_a_stopped_job_is_seen_but_not_finished_until_it_resumes():
    class PausesOnce:
        starts = count(0, 2)

        def ask(self):
            return "job", {"x": 0.5}, next(self.starts) % 4

        def report(self, job, step, score):
            return step == 1

    task = CurveTask(SPACE, 3, lambda params: np.array([0.2, 0.9, 0.6]), top=0.7, floor=0, peak=0.95)
    trace = simulate(PausesOnce(), task, 1, 0, [2, 3])
    assert np.exp(trace["seen"]) == pytest.approx([0.05, 0.05])
    assert np.exp(trace["finished"]) == pytest.approx([1, 0.1])
    assert trace["finished_jobs"] == [0, 1]
