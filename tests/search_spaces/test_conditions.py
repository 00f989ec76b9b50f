"""Conditions, steps, integers on a log scale, and nested keys."""

import json
from itertools import product

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ray import tune

from flocktune.orchestrator import Budget, InputError, Study, SwarmSearch
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Choice, Integer, LogUniform, Simplex, Space, Uniform
from flocktune.search_spaces.space import space_from_spec
from tests.swarm.driving import drive

SPEC = {
    "optimizer": {
        "name": {"choice": ["adam", "sgd"]},
        "momentum": {"uniform": [0, 0.9], "step": 0.3, "when": {"optimizer.name": ["sgd"]}},
        "nesterov": {"choice": [False, True], "when": {"optimizer.momentum": [0.6, 0.9]}},
        "epsilon": 1e-8,
    },
    "units": {"integer": [1, 3], "log": True},
}
OPTIMIZERS = [{"name": "adam"}, *({"name": "sgd", "momentum": each} for each in (0.0, 0.3))]
OPTIMIZERS += [{"name": "sgd", "momentum": m, "nesterov": n} for m in (0.6, 0.9) for n in (False, True)]
POINTS = [{"optimizer": each | {"epsilon": 1e-8}, "units": units} for each in OPTIMIZERS for units in (1, 2, 3)]


def texts(points):
    return sorted(json.dumps(point, sort_keys=True) for point in points)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_point_is_evaluated_once_and_then_the_search_ends(strategy):
    study = Study(space_from_spec(SPEC), strategy=strategy, budget=Budget(100), points=POINTS[7:8])
    evaluations = drive(study, lambda job: job.params["units"], in_flight=3).history.evaluations
    assert evaluations[0].params == POINTS[7]
    assert texts(each.params for each in evaluations) == texts(POINTS)


@st.composite
def conditional_spaces(draw):
    """Each parameter takes 1 to `count`, and may depend on those made before it."""
    counts, entries = draw(st.lists(st.integers(2, 3), min_size=1, max_size=5)), {}
    for index, count in enumerate(counts):
        parents = draw(st.lists(st.sampled_from(range(index)), max_size=2, unique=True)) if index else []
        when = {str(each): draw(st.lists(st.integers(1, counts[each]), min_size=1, max_size=2)) for each in parents}
        kinds = [(Choice, [range(1, count + 1)], {}), (Integer, [1, count], {"log": True})]
        kind, arguments, options = draw(st.sampled_from([*kinds, (Uniform, [1, count], {"step": 1})]))
        entries[str(index)] = kind(*arguments, **options, when=when or None)
    return entries, Space({name: entries[name] for name in draw(st.permutations(list(entries)))})


@settings(max_examples=60)
@given(conditional_spaces())
def test_the_size_the_grid_and_equal_points_are_those_of_trying_every_combination(drawn):
    entries, space = drawn
    expected = set()
    for values in product(*(range(1, each.count + 1) for each in entries.values())):
        point = {}
        for (name, parameter), value in zip(entries.items(), values, strict=True):
            if all(point.get(parent) in wanted for parent, wanted in (parameter.when or {}).items()):
                point[name] = value
        expected.add(frozenset(point.items()))
    assert space.size == len(expected)
    grid = (space.decode(space.grid_point(index, 1)) for index in range(np.prod(space.counts)))
    assert {frozenset(point.items()) for point in grid} == expected
    positions = space.sample(np.random.default_rng(0), 60)
    points, snapped = [frozenset(space.decode(each).items()) for each in positions], space.snap(positions)
    assert len(set(points)) == len(np.unique(snapped, axis=0))
    np.testing.assert_array_equal(snapped, [space.snap(space.encode(dict(each))) for each in points])


def test_a_config_given_as_a_dict_keeps_its_space_as_a_file_would():
    def stored(space):
        return load_config({"objective": {"function": "operator:add"}, "space": space}, {}).stored()["space"]

    spec = SPEC | {"mix": {"simplex": ["a", "b"], "floor": 0.1}, "rate": {"loguniform": [0.1, 1]}}
    assert stored(spec) == stored(space_from_spec(spec)) == spec
    for entry, message in [(Choice([len, max]), "as JSON"), (tune.uniform(0, 1), "another library's")]:
        with pytest.raises(InputError, match=f"^config: space: it: .*{message}"):
            stored({"it": entry})


def test_many_parents_are_counted_at_once():
    space = {f"p{n}": Choice(["a", "b", "c"]) for n in range(16)}
    space |= {f"{n}{kind}": Integer(1, 2, when={f"p{n}": kind}) for n in range(16) for kind in "abc"}
    assert Space(space).size == 6**16


def test_a_fixed_value_decides_a_condition():
    def space(optimizer):
        return Space({"optimizer": optimizer, "n": Integer(1, 2), "momentum": Uniform(0, 1, when={"optimizer": "sgd"})})

    assert (space("adam").size, space("sgd").size) == (2, None)
    study = drive(Study(space("adam"), budget=Budget(9)), lambda job: len(job.params))
    assert [each.score for each in study.history.evaluations] == [2, 2]


def test_integers_on_a_log_scale_are_drawn_as_optuna_draws_them():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    theirs = [study.ask().suggest_int("x", 2, 40, log=True) for _ in range(2000)]
    ours = [Integer(2, 40, log=True).decode(np.array([at])) for at in np.linspace(0, 1, 2000)]
    assert set(ours) == set(range(2, 41))
    np.testing.assert_allclose(*(np.bincount(each).cumsum() / 2000 for each in (ours, theirs)), atol=0.03)


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        (Uniform(0, 0.3, step=0.05), [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3]),
        (Uniform(-0.1, 0.2, step=0.1), [-0.1, 0, 0.1, 0.2]),
        (Integer(8, 32, step=8), [8, 16, 24, 32]),
    ],
)
def test_steps_give_round_values_and_take_computed_ones(parameter, values):
    assert sorted({parameter.decode(np.array([at])) for at in np.linspace(0, 1, 99)}) == values
    assert parameter.decode(parameter.encode(parameter.low + 3 * parameter.step)) == values[3]
    with pytest.raises(ValueError, match="plus a multiple of the step"):
        parameter.encode(parameter.low + parameter.step / 2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"uniform": [0, 1], "step": 0.3}, "1 is not 0 plus a multiple"),
        ({"uniform": [0, 1], "step": 0}, "above 0"),
        ({"uniform": [0, 1], "step": 1e12}, "wider than"),
        ({"uniform": [0, 1], "step": 1e-300}, "the limit is"),
        ({"uniform": [1, 2], "log": True}, "write loguniform"),
        ({"loguniform": [1, 2], "step": 1}, "takes no step"),
        ({"integer": [0, 8], "log": True}, "bounds from 1"),
        ({"integer": [2, 8], "log": True, "step": 2}, "takes no step"),
        ({"integer": [1, 2], "step": 0.5}, "whole number"),
        ({"integer": [1, 2], "stpe": 1}, "did you mean step"),
        ({"integer": [1, 2], "when": ["a"]}, "when: must give values"),
        ({"integer": [1, 2], "when": {"knid": "a"}}, "when: 'knid' is not in the space, which has"),
        ({"integer": [1, 2], "when": {"kind": ["c"]}}, "when: kind: 'c' is not one of"),
        ({"integer": [1, 2], "when": {"kind": []}}, "at least one value"),
        ({"integer": [1, 2], "when": {"rate": 0.5}}, "when: rate: is continuous"),
        ({"inner": {"unifrom": [0, 1]}}, "inner: .*did you mean uniform"),
    ],
)
def test_a_bad_entry_is_refused_by_name(entry, message):
    with pytest.raises(ValueError, match=f"^it: .*{message}"):
        space_from_spec({"kind": {"choice": ["a", "b"]}, "rate": {"uniform": [0, 1]}, "it": entry})


def test_circles_and_names_given_twice_are_refused():
    with pytest.raises(ValueError, match=r"circle: (a needs b needs a|b needs a needs b)"):
        Space({"a": Integer(1, 2, when={"b": 1}), "b": Integer(1, 2, when={"a": 1})})
    with pytest.raises(ValueError, match=r"a\.b: is given twice"):
        Space({"a": {"b": Integer(1, 2)}, "a.b": 3})


def suggestions(space, **options):
    search, configs = SwarmSearch(space, "score", "max", budget=Budget(60), strategy="random", **options), []
    while isinstance(config := search.suggest(trial := str(len(configs))), dict):
        search.on_trial_complete(trial, {"score": 0})
        configs.append(config)
    return configs


@pytest.mark.parametrize("space", [SPEC, space_from_spec(SPEC)], ids=["written", "as a Space"])
def test_the_searcher_takes_the_same_space(space):
    configs = suggestions(space, points_to_evaluate=POINTS[10:11])
    assert (configs[0], texts(configs)) == (POINTS[10], texts(POINTS))


def test_tunes_domains_may_be_parents_and_lie_inside_a_choice():
    options = [{"name": "adam"}, {"name": "sgd", "steps": tune.lograndint(1, 4)}]
    space = {"optimizer": tune.choice(options), "kind": tune.choice(["a", "b"]), "on": True}
    space["size"] = Integer(1, 2, when={"kind": "b", "on": True})
    optimizers = [{"name": "adam"}, *({"name": "sgd", "steps": steps} for steps in (1, 2, 3))]
    kinds = [{"kind": "a"}, {"kind": "b", "size": 1}, {"kind": "b", "size": 2}]
    expected = [{"optimizer": optimizer, "on": True} | kind for optimizer in optimizers for kind in kinds]
    configs = suggestions(space, points_to_evaluate=expected[-1:])
    assert (configs[0], texts(configs)) == (expected[-1], texts(expected))


def test_the_guided_swarm_finds_the_best_branch():
    space = {"kind": Choice(["a", "b", "c"]), "mix": Simplex(["x", "y", "z"], when={"kind": "a"})}
    space |= {"rate": LogUniform(1e-4, 1, when={"kind": "b"}), "depth": Integer(1, 99, log=True, when={"kind": "c"})}

    def score(job):
        return 1 - abs(np.log10(job.params["rate"]) + 3) / 4 if "rate" in job.params else 0.6

    assert drive(Study(space, budget=Budget(40)), score).best.score > 0.97
