"""The measures and wrappers of `python -m benchmarks.blackbox`."""

from itertools import islice

import numpy as np
import pytest

from benchmarks.blackbox import rbv2
from benchmarks.blackbox.front import hypervolume, non_dominated
from benchmarks.blackbox.optimizers import Setup
from benchmarks.blackbox.runs import CMA_ES, ENTRANTS
from benchmarks.blackbox.simulation import simulate
from benchmarks.blackbox.tasks import FAMILIES, Task
from benchmarks.comparison.command import DEFAULT_DATA
from benchmarks.environments.remote import python_of


def scores_of(name, setup, count, workers=4):
    return list(islice(simulate(ENTRANTS[name](setup), setup.task, workers, lambda params: 1, setup.clock), count))


def test_hypervolume_counts_neither_dominated_points_nor_those_past_the_reference():
    costs = np.array([[0.5, 0.25], [0.6, 0.6], [0.25, 0.5], [0.25, 0.7], [2, 0]])
    assert non_dominated(costs).tolist() == [2, 0, 4]
    assert hypervolume(costs) == pytest.approx(0.25 * 0.5 + 0.5 * 0.75)


@pytest.mark.parametrize("name", ["guided", "tpe", "tpe-multivariate", "nsga-ii-8", "gp", "smac"])
def test_an_optimizer_proposes_exactly_the_active_parameters(name):
    def evaluate(params):
        rbv2.SPACE.encode_whole(params)
        return params["subsample"]

    if name == "smac" and not python_of(name).exists():
        pytest.skip("needs SMAC's own environment")
    assert len(scores_of(name, Setup(Task(rbv2.SPACE, "max", evaluate, max), 0, evaluations=40), 10)) == 10


@pytest.mark.parametrize("name", CMA_ES)
def test_cma_es_solves_the_sphere_and_restarts(name):
    task = FAMILIES["bbob-5"](DEFAULT_DATA, 1)
    scores = scores_of(name, Setup(task, 0), 2500, workers=1)
    assert task.log_regret(scores) == -8
    assert max(scores[np.argmin(scores) :]) > min(scores) + 1


def test_a_study_with_a_deadline_goes_on_past_it():
    setup = Setup(FAMILIES["bbob-5"](DEFAULT_DATA, 1), 0, seconds=3)
    assert len(scores_of("guided-max-time", setup, 24)) == 24
    assert setup.clock.now == 6


@pytest.mark.skipif(not (DEFAULT_DATA / "rbv2_xgboost").exists(), reason="needs YAHPO Gym's rbv2_xgboost")
def test_the_surrogate_gives_accuracies_and_seconds():
    points = [rbv2.SPACE.decode(each) for each in rbv2.SPACE.sample(np.random.default_rng(0), 300)]
    accuracy, seconds = rbv2.predict(DEFAULT_DATA, 31, points).T
    assert 0.6 < np.median(accuracy) < accuracy.max() < 0.9  # German credit, where a guess gets 0.7
    assert np.corrcoef(np.log(seconds), np.log([each["nrounds"] for each in points]))[0, 1] > 0.3
