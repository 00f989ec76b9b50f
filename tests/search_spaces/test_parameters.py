import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta, kstest

from flocktune.search_spaces import Choice, Integer, LogUniform, Simplex, Space, Uniform

repeatable = settings(derandomize=True, deadline=None, max_examples=60)


def bounds(numbers):
    return st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)


simplices = st.lists(st.floats(0, 0.12), min_size=1, max_size=8).map(
    lambda floors: Simplex(list("abcdefgh"[: len(floors)]), dict(zip("abcdefgh", floors, strict=False)))
)
ranges = st.one_of(
    bounds(st.floats(-1e9, 1e9)).map(lambda pair: Uniform(*pair)),
    bounds(st.floats(1e-300, 1e300)).map(lambda pair: LogUniform(*pair)),
    bounds(st.integers(-(10**9), 10**9)).map(lambda pair: Integer(*pair)),
)
choices = st.lists(st.text(max_size=3), min_size=1, max_size=9, unique=True).map(Choice)


@repeatable
@given(ranges, st.floats(0, 1))
def test_a_range_stays_within_its_bounds(parameter, coordinate):
    assert parameter.low <= parameter.decode(np.array([coordinate])) <= parameter.high


@repeatable
@given(st.lists(simplices | ranges | choices, min_size=1, max_size=4), st.integers(0, 1000))
def test_parameters_survive_the_way_to_the_unit_box_and_back(parameters, seed):
    space = Space({str(index): parameter for index, parameter in enumerate(parameters)})
    position = space.sample(np.random.default_rng(seed), 1)[0]
    params = space.decode(position)
    for name, value in space.decode(space.encode(params)).items():
        assert value == (
            params[name] if isinstance(value, int | str) else pytest.approx(params[name], abs=1e-6, rel=1e-9)
        )
    assert space.decode(space.snap(position)) == params


@repeatable
@given(simplices, st.data())
def test_projection_gives_the_nearest_weights_that_keep_their_floors(simplex, data):
    size = simplex.dimensions
    anywhere = np.array(data.draw(st.lists(st.floats(-2, 2), min_size=size, max_size=size)))
    nearest = simplex.project(anywhere)
    weights = np.array(list(simplex.decode(nearest).values()))
    assert weights.sum() == pytest.approx(1)
    assert (weights >= simplex.floors).all()
    # The nearest point of a convex set: no corner of the set lies towards the point that was projected.
    assert ((np.eye(size) - nearest) @ (anywhere - nearest) <= 1e-9).all()


@pytest.mark.parametrize("size", [2, 3, 7])
def test_first_positions_are_uniform_over_the_simplex(size):
    weights = Simplex(list("abcdefg"[:size])).sample(np.random.default_rng(0), 4000)
    assert all(kstest(column, beta(1, size - 1).cdf).pvalue > 0.001 for column in weights.T)


def test_faces_and_corners_are_reached_exactly():
    simplex = Simplex(["a", "b", "c"])
    assert simplex.decode(simplex.project(np.array([0.75, 0.5, -0.25]))) == {"a": 0.625, "b": 0.375, "c": 0}
    assert simplex.decode(simplex.project(np.array([1.5, 0.1, -0.6]))) == {"a": 1, "b": 0, "c": 0}


def test_the_walls_are_the_bounds_and_integers_are_equally_likely():
    assert [LogUniform(1e-5, 1e-2).decode(np.array([wall])) for wall in (0.0, 1.0)] == [1e-5, 1e-2]
    values = [Integer(1, 4).decode(np.array([coordinate])) for coordinate in np.linspace(0, 1, 400)]
    assert np.bincount(values).tolist() == [0, 100, 100, 100, 100]


def test_only_a_space_without_floats_has_a_size():
    assert Space({"a": Integer(1, 4), "b": Choice(["x", "y"]), "c": 0.5}).size == 8
    assert Space({"a": Integer(1, 4), "b": Uniform(0, 1)}).size is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Uniform(1, 1), "empty"),
        (lambda: Uniform(2, 1), "empty"),
        (lambda: Uniform(0, math.inf), "finite"),
        (lambda: Uniform("0", 1), "finite numbers"),
        (lambda: Uniform(-1e308, 1e308), "wider"),
        (lambda: LogUniform(0, 1), "above 0"),
        (lambda: Integer(0.5, 3), "whole"),
        (lambda: Integer(0, 2**60), "the limit"),
        (lambda: Choice([]), "at least one"),
        (lambda: Choice("abc"), "needs a list"),
        (lambda: Choice([1, 1]), "twice"),
        (lambda: Choice(range(257)), "257 options; the limit is 256"),
        (lambda: Simplex(["a", "b"], 0.5), "less than 1"),
        (lambda: Simplex(["a", "b"], {"c": 0.1}), "not among"),
        (lambda: Simplex([1, 2]), "text"),
        (lambda: Simplex(["a", "b"], 0.2).encode({"a": 0.1, "b": 0.9}), "floor"),
        (lambda: Integer(1, 4).encode(2.5), "whole"),
        (lambda: Choice([0, 1]).encode(True), "not one of"),
        (lambda: Space({"x": 1}), "nothing to search"),
        (lambda: Space({str(index): Uniform(0, 1) for index in range(101)}), "the limit is 100"),
        (lambda: Space({"x": Uniform(0, 1)}).encode({}), "x: no value"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
