"""The benchmark's own arithmetic and wrappers."""

import numpy as np
import pytest

from benchmarks.swarm.cost_ratio import compare, describe, folds_to_reach, pool
from benchmarks.swarm.problems import FAMILIES, FOLDS, task_rng

CHECKPOINTS = [10, 20, 40, 100]


@pytest.mark.parametrize(
    ("curve", "folds"), [([4, 3, 1, 0], 30), ([1, 1, 1, 1], 10), ([3, 3, 3, 3], 100), ([3, 1, 1, 3], 45)]
)
def test_cost_is_the_folds_spent_worse_than_the_target(curve, folds):
    assert folds_to_reach(CHECKPOINTS, np.array(curve, dtype=float), np.array(2.0)) == pytest.approx(folds)


def test_the_hardest_peer_sets_the_ratio_and_a_miss_is_marked():
    ours, rng = np.tile([4.0, 3, 1, 0], (6, 1)), np.random.default_rng(0)
    peers = {"weak": np.full((6, 4), 3.0), "slow": np.full((2, 4), 2.0), "short": np.full((6, 2), -1.0)}
    reached, missed = (compare(CHECKPOINTS, ours, peers, budget, rng) for budget in (100, 20))
    assert (reached.peer, describe(reached), reached.runs_short, reached.runs) == ("slow", "0.30 (0.30–0.30)", 0, 2)
    assert (missed.peer, describe(missed), missed.runs_short) == ("short", "≥ 5.00 (5.00–5.00)", 6)
    assert describe(pool([reached, missed])).startswith("≥ 1.22")


@pytest.mark.parametrize("family", FAMILIES)
def test_folds_average_to_the_true_surface(family):
    task = FAMILIES[family](task_rng(family, 0))
    params = task.space.decode(task.space.sample(np.random.default_rng(0), 1)[0])
    assert sum(task.fold_effect(params, fold) for fold in range(FOLDS)) == pytest.approx(0)
    assert task.regret(params) > 0


@pytest.mark.parametrize("name", ["tpe-wilcoxon", "tpe-median", "tpe-halving", "cma-es", "cma-es-1-fold", "guided"])
def test_a_wrapped_method_keeps_its_workers_busy_and_beats_a_typical_point(name):
    for package in ("optuna", "cmaes", "onnxruntime"):
        pytest.importorskip(package)
    from benchmarks.swarm.methods import Setup
    from benchmarks.swarm.runs import ENTRANTS
    from benchmarks.swarm.simulation import simulate

    task, jobs = FAMILIES["mixed"](task_rng("mixed", 0)), []
    method = ENTRANTS[name].make(Setup(task.space, FOLDS, 0, 4))
    picks = simulate(method, lambda job: jobs.append(job) or task.train(job.params, job.fold), 4, [90])
    assert len(set(jobs)) == len(jobs) == 93
    typical = np.median([task.regret(task.space.decode(each)) for each in task.space.sample(task.rng, 50)])
    assert all(task.regret(pick) < typical for [pick] in picks.values())
