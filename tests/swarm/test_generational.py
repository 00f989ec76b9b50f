import subprocess
import sys

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies.base import Stream
from flocktune.search_spaces import Space, Uniform
from tests.swarm.driving import SPACE, drive, flaky, noisy


@pytest.mark.parametrize("strategy", ["classic", "grey-wolf"])
@pytest.mark.parametrize("budget", [Budget(max_evaluations=45), Budget(max_folds=100), Budget(patience=10)])
def test_the_search_is_the_same_on_any_number_of_workers(strategy, budget):
    studies = [
        drive(Study(SPACE, folds=3, strategy=strategy, swarm=SwarmSettings(8), budget=budget), flaky, in_flight, order)
        for order, in_flight in enumerate([1, 2, 13, 2048])
    ]
    assert any(each.failed for each in studies[0].history.evaluations)
    for study in studies[1:]:
        assert study.history.evaluations == studies[0].history.evaluations
        assert study.ranking(3) == studies[0].ranking(3)


def test_classic_is_thirty_particles_on_all_folds_and_waits_for_the_generation():
    study = Study(SPACE, folds=5, strategy="classic")
    jobs = list(iter(study.ask, None))
    assert len(jobs) == 150
    for job in jobs[1:]:
        study.tell(job, noisy(job))
    assert study.ask() is None
    assert not study.finished
    study.tell(jobs[0], 0.0)
    assert study.ask().evaluation == 30


def test_classic_follows_equation_20():
    def score(x):
        return -((x[0] - 0.95) ** 2) - abs(x[1] - 0.2)

    space = Space({"a": Uniform(0, 1), "b": Uniform(0, 1)})
    study = Study(space, strategy="classic", budget=Budget(max_evaluations=180))
    evaluations = drive(study, lambda job: score([*job.params.values()])).history.evaluations
    x, v = [list(each.position) for each in evaluations[:30]], [list(each.velocity) for each in evaluations[:30]]
    personal, walls = [list(each) for each in x], 0
    for generation in range(1, 6):
        personal = [max(old, list(new), key=score) for old, new in zip(personal, x, strict=True)]
        best = max(personal, key=score)
        r1, r2 = study.problem.rng(Stream.STEP, generation).random((2, 30, 2))
        for i in range(30):
            for d in range(2):
                pull = 1.5 * r1[i, d] * (personal[i][d] - x[i][d]) + 1.5 * r2[i, d] * (best[d] - x[i][d])
                v[i][d] = min(max(0.7 * v[i][d] + pull, -0.5), 0.5)
                x[i][d] += v[i][d]
                if not 0 < x[i][d] < 1:
                    x[i][d], v[i][d], walls = min(max(x[i][d], 0), 1), 0, walls + 1
            moved = evaluations[30 * generation + i]
            np.testing.assert_allclose([moved.position, moved.velocity], [x[i], v[i]], atol=1e-12)
            np.testing.assert_allclose(evaluations[moved.personal_best].position, personal[i], atol=1e-12)
            np.testing.assert_allclose(evaluations[moved.global_best].position, best, atol=1e-12)
    assert walls


def test_pyswarms_leaves_no_trace(tmp_path):
    script = """
import logging, os, sys
import numpy as np
from flocktune.orchestrator import Budget, Study
from flocktune.search_spaces import Space, Uniform

def state():
    return list(logging.root.handlers), logging.root.level, dict(os.environ), repr(np.random.get_state())

logging.basicConfig()
before = state()
study = Study(Space({"x": Uniform(0, 1)}), strategy="classic", budget=Budget(70))
while job := study.ask():
    study.tell(job, job.params["x"])
assert "pyswarms" in sys.modules
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []
