"""What the guided swarm makes of learning curves."""

import json

import numpy as np
import pytest

from flocktune.orchestrator import Study
from flocktune.orchestrator.core.strategies.curves import CurveModel
from flocktune.search_spaces import Space, Uniform

SPACE = Space({"x": Uniform(0, 1), "y": Uniform(0, 1)})


def test_a_slow_starter_is_expected_to_catch_up():
    rng = np.random.default_rng(0)
    inputs, early = rng.random((120, 2)), rng.normal(size=120)
    table = np.column_stack([early, early + inputs[:, 0], early + 2 * inputs[:, 0]])
    table[early < 0, 1:] = np.nan  # stopped
    ends = CurveModel(inputs, table).ends(np.array([[0.1, 0.5], [0.9, 0.5]] * 2), np.array([0, 0, 2, 2]), np.ones(4))
    assert ends == pytest.approx([1.2, 2.8, 1, 1], abs=0.2)


def play(study, steps, epochs):
    """Four jobs in turn, one step each. `steps` has those of the jobs in flight."""
    for _ in range(epochs):
        while len(steps) < 4:
            steps[study.ask()] = 0
        job = next(iter(steps))
        step = steps.pop(job) + 1
        score = -((job.params["x"] - 0.8) ** 2) - (job.params["y"] - 0.1) ** 2 - 3 / step + job.fold / 50
        if study.report(job, step, score) and step < 9:
            steps[job] = step
        else:
            study.tell(job, score)
        assert all(each.scores for each in study.ranking(2))


@pytest.mark.parametrize("folds", [1, 2])
def test_it_finds_the_optimum_and_a_replay_with_jobs_in_flight_is_exact(folds):
    whole = Study(SPACE, folds=folds, max_steps=9, on_record=(records := []).append)
    steps, cuts = {}, []
    for _ in range(5):
        play(whole, steps, 67)
        cuts.append((json.dumps(records), dict(steps)))
    assert list(whole.best.params.values()) == pytest.approx([0.8, 0.1], abs=0.05)
    for done, (stored, in_flight) in enumerate(cuts[:-1], 1):
        again = Study(SPACE, folds=folds, max_steps=9, records=json.loads(stored))
        assert {again.ask() for _ in in_flight} == set(in_flight)
        play(again, in_flight, 67 * (5 - done))
        assert again.history.evaluations == whole.history.evaluations


@pytest.mark.parametrize("score", [0.0, -1e300])
def test_flat_curves_and_penalties_break_nothing(score):
    study = Study(SPACE, max_steps=9)
    for number in range(45):
        job, value = study.ask(), score * (number % 2)
        last = next((step for step in range(1, 10 - number % 8) if not study.report(job, step, value)), None)
        study.tell(job, value)
        assert last is None or value < 0
    assert study.best.score == 0
