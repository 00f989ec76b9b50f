import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flocktune.search_spaces import Choice, Integer, LogUniform, Simplex, Uniform
from flocktune.search_spaces.space import ecmaf_spec, space_from_spec


def test_every_kind_of_entry():
    spec = {
        **ecmaf_spec(["audio", "text"]),
        "floored": {"simplex": ["a", "b"], "floor": 0.1},
        "layers": {"integer": [1, 4]},
        "activation": {"choice": ["relu", "gelu"]},
        "width": 64,
        "fixed": {"a": 0.3, "b": 0.7},
    }
    assert space_from_spec(spec).entries == {
        "weights": Simplex(["audio", "text"]),
        "learning_rate": LogUniform(1e-5, 1e-2),
        "dropout": Uniform(0, 0.6),
        "floored": Simplex(["a", "b"], 0.1),
        "layers": Integer(1, 4),
        "activation": Choice(["relu", "gelu"]),
        "width": 64,
        "fixed": {"a": 0.3, "b": 0.7},
    }


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ([1, 2], "bare list"),
        ({"unifrom": [0, 1]}, "did you mean uniform"),
        ({"uniform": [0]}, "two bounds"),
        ({"uniform": [1, 0]}, "empty"),
        ({"low": 0, "high": 1}, "exactly one of"),
        ({"uniform": [0, 1], "choice": [1]}, "exactly one of"),
    ],
)
def test_a_bad_entry_is_refused_by_name(entry, message):
    with pytest.raises(ValueError, match=f"^dropout: .*{message}"):
        space_from_spec({"dropout": entry})


keys = st.sampled_from(["uniform", "loguniform", "integer", "choice", "simplex", "floor", "a", "step", "log", "when"])
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "b"])
values = st.recursive(
    plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2), max_leaves=5
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(keys, values, max_size=2))
def test_whatever_a_config_holds_gives_a_space_or_a_named_complaint(entry):
    try:
        outcome = list(space_from_spec({"odd": entry, "x": {"uniform": [0, 1]}}).decode(np.zeros(100)))
    except ValueError as error:
        outcome = str(error).split(": ")[0].split(".")[0]
    assert outcome in (["odd", "x"], "odd")
