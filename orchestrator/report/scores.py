"""A search's scored evaluations, made comparable and few enough to draw."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from flocktune.orchestrator.analysis.summary import best_of
from flocktune.orchestrator.analysis.surface import Surface, without_penalties
from flocktune.orchestrator.analysis.verdict import score_name
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.strategies.observations import LARGEST_SCORE
from flocktune.orchestrator.report.drawing import GREY, label
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces.parameters import Array
from flocktune.search_spaces.space import space_from_spec

MOST_POINTS = 400  # in one panel
_FEWEST_FOR_A_SURFACE = 10

Item = TypeVar("Item")


class Scores:
    def __init__(self, state: SearchState, scored: list[Evaluation]) -> None:
        """`scored` are the evaluations that have a score and no failure; there is at least one."""
        assert state.prepared
        self.state, self.evaluations = state, scored
        self.space = space_from_spec(state.prepared["space"])
        self.name = label(f"Score {score_name(state)}" if "symbol" in state.objective else score_name(state))
        self.sign = -1 if state.objective["mode"] == "min" else 1
        self.complete = [each for each in scored if len(each.scores) == state.folds]
        self.best = self._best()
        self.best_name = "winner" if state.finished else "best so far"
        self.needed = max(_FEWEST_FOR_A_SURFACE, min(2 * self.space.dimensions, self.space.size or np.inf))
        fits = len(scored) >= self.needed and len({each.score for each in scored}) > 1
        surface = Surface(self.space, scored, state.folds, self.sign) if fits else None
        self.importances = surface.importances() if surface else None
        self._offsets = (surface.fold_offsets if surface else np.zeros(state.folds)).tolist()
        self.worst_shown, self.best_shown = self._range()

    def of(self, evaluations: Sequence[Evaluation]) -> Array:
        """Mean scores. Those that lack folds are corrected for how hard their own folds are."""
        return drawable([each.score - self._offset_of(each) for each in evaluations])

    def scatter(self, axes: Axes, x: Array, scores: Array, colour: str = GREY) -> None:
        """Scores far below the rest become triangles on the edge, so that they don't flatten the chart."""
        beyond = self.sign * scores < self.sign * self.worst_shown
        style: dict[str, Any] = {"color": colour, "linestyle": "", "markeredgewidth": 0}
        axes.plot(x[~beyond], scores[~beyond], marker="o", markersize=3.6, alpha=0.6, **style)
        edge = np.full(beyond.sum(), self.worst_shown)
        axes.plot(x[beyond], edge, marker="v" if self.sign > 0 else "^", markersize=4.5, **style)
        low, high = sorted((self.worst_shown, self.best_shown))
        margin = max(0.05 * (high - low), 1e-9 * abs(high)) if high > low else 0.05 * abs(high) or 1
        axes.set_ylim(low - margin, high + margin)

    def caption(self) -> str:
        """What a reader must know about the dots."""
        notes = ["A dot is an evaluation."]
        if len(self.evaluations) > MOST_POINTS:
            notes = [f"The dots are {MOST_POINTS} of the {len(self.evaluations):,} evaluations, evenly spaced."]
        if len(self.complete) < len(self.evaluations) and any(self._offsets):
            notes.append("One that lacks folds is corrected for how hard its own folds are.")
        if (self.sign * self.of(thinned(self.evaluations)) < self.sign * self.worst_shown).any():
            notes.append("Triangles lie beyond the edge.")
        return " ".join(notes)

    def _offset_of(self, evaluation: Evaluation) -> float:
        folds = evaluation.scores
        return fmean(self._offsets[fold] for fold in folds) if len(folds) < self.state.folds else 0.0

    def _best(self) -> Evaluation:
        number: int | None = best_of(self.state)["evaluation"]
        if number is None or (leader := self.state.history.evaluations[number]).failed:
            return max(self.complete or self.evaluations, key=lambda each: self.sign * each.score)
        return leader

    def _range(self) -> tuple[float, float]:
        values = self.sign * self.of(self.evaluations)
        top = values.max()
        gaps = np.unique(top - without_penalties(values))[1:]
        widest = min(gaps[-1], 5 * np.quantile(gaps, 0.75, method="lower")) if len(gaps) else 0.0
        worst = min(values[top - values <= widest].min(), *self.sign * self.of([self.best]))
        return float(self.sign * worst), float(self.sign * top)


def drawable(scores: Sequence[float]) -> Array:
    return np.array(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE), dtype=float)


def thinned(items: Sequence[Item], most: int = MOST_POINTS) -> list[Item]:
    """Evenly spaced, with the first and the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]
