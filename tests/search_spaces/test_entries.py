"""Nothing that was meant to be searched is taken as a constant."""

from pathlib import Path

import numpy as np
import optuna
import pytest
import scipy.stats
from ray import tune

from flocktune.orchestrator import Study, SwarmSearch
from flocktune.search_spaces import Choice, LogUniform, Space, Uniform


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (tune.loguniform(1e-5, 1e-2), "another library's distribution.*SwarmSearch"),
        (tune.sample_from(lambda _: 1), "another library's"),
        (tune.grid_search([1, 2]), "could be options"),
        (optuna.distributions.FloatDistribution(0, 1), "optuna.distributions.FloatDistribution is another library's"),
        (scipy.stats.loguniform(1e-5, 1e-2), "another library's"),
        ({"deep": {"rate": tune.uniform(0, 1)}}, "another library's"),
        ({"sizes": [16, 32]}, "could be options"),
        ([Uniform(0, 1)], "inside a list: give it a name of its own"),
        (Choice([{"rate": Uniform(0, 1)}, None]), "inside an option of a choice"),
        ([16, 32], r"use Choice or a range.*Choice\(\[\[16, 32\]\]\) to fix it"),
        ((0.1, 0.5), "could be options, bounds or one value"),
        (range(4), "could be options"),
        ({"relu", "gelu"}, "could be options"),
        (np.linspace(0, 1, 5), "could be options"),
        ({"min": 0, "max": 1}, "exactly one of uniform"),
        ({"lower": 0, "upper": 1}, "looks like a range"),
        ({"a": 1, "b": 2}.keys(), "could be options"),
        ([{"loguniform": [1e-5, 1e-2]}], "inside a list"),
        (Uniform, "the class itself"),
    ],
)
def test_it_is_refused_by_name(entry, message):
    with pytest.raises(ValueError, match=f"^it: .*{message}"):
        Study({"x": Uniform(0, 1), "it": entry})


def test_the_searcher_refuses_optunas_distributions_too():
    with pytest.raises(ValueError, match=r"net/rate: .*another library's"):
        SwarmSearch({"x": tune.uniform(0, 1), "net": {"rate": optuna.distributions.FloatDistribution(0, 1)}})


def test_plain_values_stay_fixed():
    fixed = {"text": "adam", "none": None, "path": Path("data"), "kind": float, "weights": {"a": 0.5, "b": 0.5}}
    params = Study({"x": Uniform(0, 1), "sizes": Choice([[64, 64]]), **fixed}).ask().params
    assert params == {"x": params["x"], "sizes": [64, 64], **fixed}


def test_a_plain_dict_may_be_written_with_objects_or_as_in_a_config():
    objects, written = {"rate": LogUniform(1e-5, 1e-2)}, {"rate": {"loguniform": [1e-5, 1e-2]}}
    expected = Study(Space(objects)).ask().params
    assert Study(objects).ask().params == Study(written).ask().params == expected
    assert SwarmSearch(written, "score", "max").suggest("trial") == expected
