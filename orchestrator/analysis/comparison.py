"""The winner against the untuned defaults on the test part, paired by speaker and by seed."""

from statistics import fmean

import numpy as np

from flocktune.orchestrator.analysis.intervals import METRICS, Difference, PairedComparison, ScoredRows
from flocktune.orchestrator.analysis.stored_tests import StoredTests, UnavailableError
from flocktune.orchestrator.config.setting_names import setting_named
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.storage.state import SearchState

# With fewer, the spread between speakers is all but unknown: an interval is very wide, or narrow by luck.
FEWEST_SPEAKERS = 4


def compare_with_defaults(predictions: StoredTests) -> Record:
    """As JSON values. Each of `metrics` has both sides' means over the `seeds` with which both got a score.

    Their `difference` lies between `low` and `high` at 95%, unless the interval is `withheld`, which says why.
    """
    state = predictions.state
    assert state.defaults and state.prepared
    sides = {"winner": state.winner, "defaults": state.defaults["evaluation"]}
    repeats = sorted(set.intersection(*(set(predictions.scored_repeats(each)) for each in sides.values())))
    withheld, intervals = None, {}
    try:
        intervals = _intervals(predictions, repeats)
    except UnavailableError as reason:
        withheld = str(reason)
    metrics = {}
    for name in ("score", *METRICS) if repeats else ():
        means = {side: fmean(state.tests_of(each)[n]["metrics"][name] for n in repeats) for side, each in sides.items()}
        bounds = {end: intervals.get(name, {}).get(end) for end in ("low", "high")}
        metrics[name] = {**means, "difference": means["winner"] - means["defaults"], **bounds}
    part = state.prepared["dataset"]["parts"]["test"]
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
    return float((state.config["training"] | fixed)["accuracy_weight"])


def _intervals(predictions: StoredTests, repeats: list[int]) -> dict[str, Difference]:
    state = predictions.state
    assert state.defaults and state.prepared
    if state.winner_is_untuned:
        raise UnavailableError("the winner is the untuned defaults")
    if not repeats:
        raise UnavailableError("the untuned defaults failed to train")
    part = state.prepared["dataset"]["parts"]["test"]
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
