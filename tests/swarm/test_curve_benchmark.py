"""The wrappers of `python -m benchmarks.curves`, on a synthetic task."""

import numpy as np
import pytest

from benchmarks.curves.runs import OURS, PEERS
from benchmarks.curves.simulation import simulate
from benchmarks.curves.tasks import CurveTask
from flocktune.search_spaces import Space, Uniform


@pytest.mark.parametrize("name", ["guided", *PEERS])
def test_an_optimizer_stops_jobs_and_improves(name):
    def curve(params):
        asked.append(params)
        return np.full(27, np.nan) if params["x"] < 0.1 else -abs(params["x"] - 0.7) - 1 / np.arange(1, 28)

    asked, task = [], CurveTask(Space({"x": Uniform(0, 1)}), 27, curve, -1 / 27, 1e-3)
    first, last = simulate((OURS | PEERS)[name](task, 0, 2), task, 2, 0, [1, 540])
    assert (len(asked) > 25, last < min(first, np.log(0.05))) == (True, True)
