"""The winner against the untuned defaults on the test part, paired by speaker and by seed."""

from statistics import fmean

import numpy as np

from flocktune.orchestrator.analysis.intervals import METRICS, PairedComparison, ScoredRows
from flocktune.orchestrator.analysis.stored_tests import StoredTests, UnavailableError
from flocktune.orchestrator.config.setting_names import setting_named
from flocktune.orchestrator.core.records import ComparedMetric, Comparison
from flocktune.orchestrator.storage.experiment_folder import Difference
from flocktune.orchestrator.storage.state import SearchState

# With fewer, the spread between speakers is all but unknown: an interval is very wide, or narrow by luck.
FEWEST_SPEAKERS = 4


def compare_with_defaults(predictions: StoredTests) -> Comparison:
    state = predictions.state
    assert state.defaults and state.dataset
    sides = state.winner, state.defaults["evaluation"]
    repeats = sorted(set.intersection(*(set(predictions.scored_repeats(each)) for each in sides)))
    withheld, intervals = None, {}
    try:
        intervals = _intervals(predictions, repeats)
    except UnavailableError as reason:
        withheld = str(reason)
    metrics: dict[str, ComparedMetric] = {}
    for name in ("score", *METRICS) if repeats else ():
        winner, defaults = (fmean(state.tests_of(each)[n]["metrics"][name] for n in repeats) for each in sides)
        low, high = (intervals[name]["low"], intervals[name]["high"]) if intervals else (None, None)
        metrics[name] = {
            "winner": winner,
            "defaults": defaults,
            "difference": winner - defaults,
            "low": low,
            "high": high,
        }
    part = state.dataset["parts"]["test"]
    return {
        "untuned_winner": state.winner_is_untuned,
        "rows": part["rows"],
        "speakers": part["groups"],
        "seeds": len(repeats),
        "failed_seeds": len(state.tests_of(state.winner)) - len(repeats),
        "metrics": metrics,
        "withheld": withheld,
    }


def accuracy_weight(state: SearchState) -> float:
    """A space may fix it, in place of `training`."""
    assert state.defaults
    fixed = {setting_named(name): value for name, value in state.defaults["params"].items()}
    return float(((state.config["training"] or {}) | fixed)["accuracy_weight"])


def _intervals(predictions: StoredTests, repeats: list[int]) -> dict[str, Difference]:
    state = predictions.state
    assert state.defaults and state.dataset
    if state.winner_is_untuned:
        raise UnavailableError("the winner is the untuned defaults")
    if not repeats:
        raise UnavailableError("the untuned defaults failed to train")
    part = state.dataset["parts"]["test"]
    count, unit = (part["rows"], "row") if part["groups"] is None else (part["groups"], "speaker")
    if count < FEWEST_SPEAKERS:
        raise UnavailableError(
            f"the test part has only {count} {unit}{'s' * (count > 1)}, and it takes at least {FEWEST_SPEAKERS}"
        )
    truth = predictions.truth()
    rows = ScoredRows(truth["labels"], truth.get("speakers", np.arange(part["rows"])))
    winner, defaults = (
        [predictions.probabilities(each, n) for n in repeats] for each in (state.winner, state.defaults["evaluation"])
    )
    return PairedComparison([rows] * len(repeats), defaults, accuracy_weight(state)).differences(winner)
