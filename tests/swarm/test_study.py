import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Simplex, Space, Uniform
from tests.swarm.driving import DEFAULTS, SPACE, drive


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SwarmSettings(inertia=1.0), "below 1.*got 1.0"),
        (lambda: SwarmSettings(inertia=math.nan), "got nan"),
        (lambda: SwarmSettings(cognitive=2, social=2), "below 3.497.*got 4"),
        (lambda: SwarmSettings(cognitive=0, social=0), "above 0"),
        (lambda: SwarmSettings(social=-1), "at least 0.*-1"),
        (lambda: SwarmSettings(particles=1), "from 2 to 4096, got 1"),
        (lambda: SwarmSettings(particles=5000), "from 2 to 4096, got 5000"),
        (lambda: Budget(max_folds=0), "max_folds must be above 0"),
        (lambda: Budget(max_evaluations=2.5), "whole number"),
        (lambda: Study(SPACE, folds=101), "from 1 to 100, got 101"),
        (lambda: Study(SPACE, seed=-1), "seed.*got -1"),
        (lambda: Study(SPACE, mode="maximize"), "'max' or 'min'"),
        (lambda: Study(SPACE, strategy="pso"), "choose from guided"),
        (lambda: Study(SPACE, points=[{**DEFAULTS, "rate": 1}]), "rate: 1 is outside"),
        (lambda: Study(SPACE).best, "no evaluation has a score"),
    ],
)
def test_bad_settings_are_refused_with_the_value_and_the_range(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(0, 0.99), st.floats(0.01, 4), st.floats(0, 4))
def test_constants_are_refused_exactly_when_a_particles_variance_grows(inertia, cognitive, social):
    # x' = a x - w x_before, with a random. This matrix steps the second moments of (x, x_before).
    mean = 1 + inertia - (cognitive + social) / 2
    square = mean**2 + (cognitive**2 + social**2) / 12
    moments = [[square, -2 * inertia * mean, inertia**2], [mean, -inertia, 0], [1, 0, 0]]
    growth = np.abs(np.linalg.eigvals(moments)).max()
    if growth > 1 + 1e-9:
        with pytest.raises(ValueError, match="diverges"):
            SwarmSettings(None, inertia, cognitive, social)
    elif growth < 1 - 1e-9:
        assert SwarmSettings(None, inertia, cognitive, social).inertia == inertia


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    strategy=st.sampled_from(list(STRATEGIES)),
    folds=st.integers(1, 4),
    particles=st.none() | st.integers(2, 5),
    in_flight=st.integers(1, 30),
    max_evaluations=st.integers(1, 25),
    max_folds=st.integers(4, 50),
    scores=st.lists(st.floats(), min_size=1, max_size=9),
)
def test_any_scores_leave_the_budget_and_the_space_intact(
    strategy, folds, particles, in_flight, max_evaluations, max_folds, scores
):
    space = Space({"w": Simplex(["a", "b", "c"]), "x": Uniform(-1, 1)})
    study = Study(
        space, "max", folds, 0, strategy, swarm=SwarmSettings(particles), budget=Budget(max_evaluations, max_folds)
    )
    history = drive(study, lambda job: scores[job.seed % len(scores)], in_flight).history
    assert len(history.evaluations) <= max_evaluations
    assert len(set(history.asked)) == len(history.asked) <= max_folds
    positions = np.array([each.position for each in history.evaluations])
    np.testing.assert_allclose(space.project(positions), positions, atol=1e-12, equal_nan=False)
    if all(map(math.isfinite, scores)):
        assert len(study.best.scores) == folds


def test_a_job_is_told_once():
    study = Study(SPACE)
    study.tell(job := study.ask(), 1.0)
    with pytest.raises(ValueError, match="told twice"):
        study.tell(job, 1.0)


def test_editing_a_jobs_parameters_changes_nothing():
    study = Study(SPACE, folds=2, points=[DEFAULTS])
    study.ask().params["weights"].clear()
    assert study.ask().params == DEFAULTS
    assert len(DEFAULTS["weights"]) == 3


def test_a_record_that_cannot_be_written_is_not_acted_on():
    def refuse(record):
        raise OSError("disk full")

    study = Study(SPACE, on_record=refuse)
    with pytest.raises(OSError, match="disk full"):
        study.ask()
    assert study.history.evaluations == []
