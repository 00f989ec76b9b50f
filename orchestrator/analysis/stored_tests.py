"""What the final trainings say of the test part: the winner against the defaults, by class and by modality."""

from collections.abc import Iterable
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from flocktune.orchestrator.analysis.intervals import METRICS, PairedComparison, ScoredRows
from flocktune.orchestrator.analysis.summary import best_of, is_untuned
from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.config.setting_names import setting_named
from flocktune.orchestrator.core.records import Candidate, ComparedMetric, Comparison
from flocktune.orchestrator.storage.experiment_folder import Difference
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces.parameters import Array

# With fewer, the spread between speakers is all but unknown: an interval is very wide, or narrow by luck.
FEWEST_SPEAKERS = 4

Arrays = dict[str, NDArray[Any]]


class UnavailableError(Exception):
    """Why a figure can't be given, as a clause."""


class Roc(NamedTuple):
    corners: Array  # [points, 2]: the rates of false and of true positives
    area: float


class StoredTests:
    """Of a search that has tested its winner. Raises UnavailableError for what is gone."""

    def __init__(self, folder: RunFolder, state: SearchState) -> None:
        assert state.dataset and state.defaults and state.winner is not None
        self._folder, self.state, self.dataset = folder, state, state.dataset
        self.sides = {"winner": state.winner, "defaults": state.defaults["evaluation"]}
        self.confusion = np.array(state.tests[state.winner]["confusion"])  # of the saved model
        fixed = {setting_named(name): value for name, value in state.defaults["params"].items()}  # by the space
        self.accuracy_weight = float(((state.config["training"] or {}) | fixed)["accuracy_weight"])
        self._is_untuned = is_untuned(best_of(state), state.defaults)
        self._file = cache(self._read)

    def compare(self) -> Comparison:
        """The winner against the untuned defaults, paired by speaker and by seed."""
        tests = [self.state.tests_of(each) for each in self.sides.values()]
        repeats = sorted(set.intersection(*(set(self._scored_repeats(each)) for each in self.sides.values())))
        withheld, intervals = None, {}
        try:
            intervals = self._intervals(repeats)
        except UnavailableError as reason:
            withheld = str(reason)
        metrics: dict[str, ComparedMetric] = {}
        for name in ("score", *METRICS) if repeats else ():
            winner, defaults = (fmean(side[n]["metrics"][name] for n in repeats) for side in tests)
            low, high = (intervals[name]["low"], intervals[name]["high"]) if intervals else (None, None)
            gain = winner - defaults
            metrics[name] = {"winner": winner, "defaults": defaults, "difference": gain, "low": low, "high": high}
        return {
            "untuned_winner": self._is_untuned,
            "rows": self.dataset["parts"]["test"]["rows"],
            "speakers": self.dataset["parts"]["test"]["groups"],
            "seeds": len(repeats),
            "failed_seeds": len(tests[0]) - len(repeats),
            "metrics": metrics,
            "withheld": withheld,
        }

    def class_scores(self, index: int) -> list[float | None]:
        """The saved model's precision, recall and F1 for one class; None for 0/0."""
        confusion = self.confusion
        right, actual, predicted = confusion[index, index], confusion[index].sum(), confusion[:, index].sum()
        ratios = ((right, predicted), (right, actual), (2 * right, actual + predicted))
        return [top / bottom if bottom else None for top, bottom in ratios]

    def roc_curves(self, classes: Iterable[int]) -> dict[int, Roc]:
        """The saved model's, for each of these classes that occurs, against the rest."""
        labels, probabilities = self._truth()["labels"], self._file(self.state.winner, 0)["probabilities"]
        present = [index for index in classes if 0 < self.confusion[index].sum() < len(labels)]
        if not present:
            raise UnavailableError("the test part holds a single class")
        return {index: _roc(labels == index, probabilities[:, index]) for index in present}

    def importances(self) -> dict[str, Array]:
        """By side, [seeds, modalities]: the fall in accuracy when that modality is shuffled."""
        with_defaults = not self._is_untuned and self._scored_repeats(self.sides["defaults"])
        return {
            side: np.array([each["importance"] for each in self._files_with("importance", self.sides[side])])
            for side in (self.sides if with_defaults else ["winner"])
        }

    def _intervals(self, repeats: list[int]) -> dict[str, Difference]:
        if self._is_untuned:
            raise UnavailableError("the winner is the untuned defaults")
        if not repeats:
            raise UnavailableError("the untuned defaults failed to train")
        part = self.dataset["parts"]["test"]
        count, unit = (part["rows"], "row") if part["groups"] is None else (part["groups"], "speaker")
        if count < FEWEST_SPEAKERS:
            raise UnavailableError(
                f"the test part has only {counted(count, unit)}, and it takes at least {FEWEST_SPEAKERS}"
            )
        rows = ScoredRows.of(self._truth(), np.arange(part["rows"]))
        winner, defaults = ([self._file(each, n)["probabilities"] for n in repeats] for each in self.sides.values())
        return PairedComparison([rows] * len(repeats), defaults, self.accuracy_weight).differences(winner)

    def _scored_repeats(self, candidate: Candidate) -> list[int]:
        return sorted(repeat for repeat, each in self.state.tests_of(candidate).items() if "error" not in each)

    def _truth(self) -> Arrays:
        """The test rows' `labels`, and their `speakers` if the table has groups."""
        return self._files_with("labels", self.state.winner)[0]

    def _files_with(self, name: str, candidate: Candidate) -> list[Arrays]:
        return [file for repeat in self._scored_repeats(candidate) if name in (file := self._file(candidate, repeat))]

    def _read(self, candidate: Candidate, repeat: int) -> Arrays:
        path = self._folder.predictions(candidate, repeat)
        try:
            return load(path.read_bytes())
        except (FileNotFoundError, SafetensorError):
            raise UnavailableError(f"{path} is missing or damaged") from None


def _roc(positive: NDArray[np.bool_], scores: NDArray[Any]) -> Roc:
    """As scikit-learn's, which takes longer to import than a report's section takes to draw."""
    _, rank = np.unique(-scores, return_inverse=True)
    counts = np.column_stack([np.bincount(rank, side).cumsum() for side in (~positive, positive)])
    corners = np.vstack([[0, 0], counts / counts[-1]])
    return Roc(corners, float(np.trapezoid(corners[:, 1], corners[:, 0])))
