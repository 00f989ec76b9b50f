"""The guided swarm's model of the scores, kept in step with the history."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from flocktune.orchestrator.history import History
from flocktune.orchestrator.strategies.base import Problem, Stream
from flocktune.orchestrator.strategies.gaussian_process import (
    Basis,
    Belief,
    Evidence,
    Indices,
    Kernel,
    fold_terms,
    prior_mean,
)
from flocktune.search_spaces import Choice, Space
from flocktune.search_spaces.parameters import Array

FIT_ROWS = 200
ANCHORS = 160
ANCHOR_POOL = 400
KNEE = 0.5
SOFT = 1.0
MISFIT = 0.1
OFFSET_Q = 0.7
MIN_SOFT = 0.0


class Embedding:
    """Positions as the model sees them: integers rounded, and a column for each option of a choice."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.unordered = np.zeros(space.dimensions, dtype=bool)
        for name, parameter in space.parameters.items():
            self.unordered[space.slices[name]] = isinstance(parameter, Choice)
        widths = np.where(self.unordered, space.counts, 1)
        self.columns: Indices = np.repeat(np.arange(space.dimensions), widths)
        self._options = np.concatenate([(np.arange(width) + 0.5) / width for width in widths])

    def __call__(self, positions: Array) -> Array:
        inputs = self._space.snap(positions)[:, self.columns]
        return np.where(self.unordered[self.columns], 0.25 + 0.5 * (inputs == self._options), inputs)


@dataclass(frozen=True)
class Scale:
    """From scores, higher being better, to the model's values."""

    offsets: list[float]
    knee: float
    unit: float
    soft: float
    failure: float

    def __call__(self, scores: Array, folds: Indices) -> Array:
        values = (scores - np.array(self.offsets)[folds] - self.knee) / self.unit
        values = np.where(values > 0, np.minimum(values, 100), -self.soft * np.log1p(np.abs(values) / self.soft))
        return np.where(np.isnan(scores), self.failure, np.maximum(values, -10))

    @classmethod
    def of(cls, scores: Array, folds: Indices, offsets: Array, noise: float) -> "Scale":
        good = (scores - offsets[folds])[~np.isnan(scores)]
        knee = float(np.quantile(good, KNEE))
        unit = float(np.quantile(good, 0.95) - knee) or float(np.abs(good - knee).mean()) or 1.0
        unit = max(unit, MIN_SOFT * noise, 1e-100)
        return cls(offsets.tolist(), knee, unit, SOFT, -2.0)


def misfit(values: Array) -> Array:
    return (MISFIT * np.minimum(values, 0)) ** 2


class Observations:
    """The history as arrays, read once."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.problem, self.history = problem, history
        self.embed = Embedding(problem.space)
        self.positions = np.empty((0, problem.space.dimensions))
        self.particles: Indices = np.empty(0, dtype=np.intp)
        self.usable = np.empty(0, dtype=bool)
        self.jobs: Indices = np.empty((0, 2), dtype=np.intp)
        self.scores = np.empty(0)

    def update(self) -> None:
        evaluations = self.history.evaluations
        if fresh := evaluations[len(self.positions) :]:
            self.positions = np.vstack([self.positions, [each.position for each in fresh]])
            self.particles = np.append(self.particles, [each.particle for each in fresh])
            self.usable = np.append(self.usable, [False] * len(fresh))
        if ended := self.history.ended[len(self.jobs) :]:
            self.jobs = np.vstack([self.jobs, ended])
            scores = np.array([evaluations[number].scores.get(fold, np.nan) for number, fold in ended])
            self.scores = np.append(self.scores, np.clip(self.problem.sign * scores, -1e100, 1e100))
            for number, _ in ended:
                self.usable[number] = not evaluations[number].failed


def fit(seen: Observations, previous: dict[str, Any] | None) -> dict[str, Any]:
    problem, scores, (numbers, folds) = seen.problem, seen.scores, seen.jobs.T
    valid = ~np.isnan(scores)
    overall = np.quantile(scores[valid], OFFSET_Q)
    offsets = np.array(
        [
            np.quantile(own, OFFSET_Q) - overall if len(own := scores[valid & (folds == fold)]) else 0
            for fold in range(problem.folds)
        ]
    )
    offsets -= offsets.mean()
    noise = previous["kernel"]["noise"] * previous["scale"]["unit"] if previous else 0.0
    scale = Scale.of(scores, folds, offsets, noise)
    rows = problem.rng(Stream.FIT, len(scores)).permutation(len(scores))[:FIT_ROWS]
    values = scale(scores[rows], folds[rows])
    terms = fold_terms(problem.folds)
    evidence = Evidence(
        seen.embed(seen.positions[numbers[rows]]), seen.embed.columns, terms[folds[rows]], values, misfit(values)
    )
    kernel = evidence.most_probable(
        Kernel(**previous["kernel"]) if previous else Kernel.typical(problem.space.dimensions)
    )
    offsets = offsets + scale.unit * terms @ evidence.fold_weights
    scale = Scale(offsets.tolist(), scale.knee, scale.unit, scale.soft, scale.failure)
    return {"ended": len(scores), "kernel": asdict(kernel), "scale": asdict(scale)}


class Surrogate:
    def __init__(self, seen: Observations, plan: dict[str, Any]) -> None:
        self.plan, self._seen = plan, seen
        self.kernel, self._scale = Kernel(**plan["fit"]["kernel"]), Scale(**plan["fit"]["scale"])
        self._evaluations, self._asked, self._ended = plan["counts"]
        self._folds = fold_terms(seen.problem.folds)
        numbers, folds = seen.jobs[: self._ended].T
        values = self._scale(seen.scores[: self._ended], folds)
        inputs = seen.embed(seen.positions[: self._evaluations])
        quality = np.bincount(numbers, values, len(inputs)) / np.maximum(np.bincount(numbers, None, len(inputs)), 1)
        priority = np.exp(np.clip(quality, -3, 1) - 1)
        draws = seen.problem.rng(Stream.ANCHORS, self._asked).exponential(size=len(inputs))
        pool = np.argsort(draws / priority)[:ANCHOR_POOL]
        self._basis = Basis(self.kernel, seen.embed.columns, inputs[pool], priority[pool], ANCHORS)
        rows, self._left_out = self._basis.features(inputs)
        self._prior = prior_mean(inputs)
        self._rows = np.vstack([rows, np.empty((64, rows.shape[1]))])
        self.width = rows.shape[1]
        self._told = Belief(
            self._job_rows(numbers, folds), values - self._prior[numbers], self._variances(numbers) + misfit(values)
        )
        extra = np.zeros((self._evaluations, len(self._folds)))
        extra[numbers, folds] = misfit(values)
        numbers, folds = np.array(seen.history.asked[: self._asked]).T
        self._expected = Belief(
            self._job_rows(numbers, folds), np.zeros(len(numbers)), self._variances(numbers) + extra[numbers, folds]
        )

    def update(self) -> None:
        seen = self._seen
        for number in range(self._evaluations, len(seen.positions)):
            if number == len(self._rows):
                self._rows = np.vstack([self._rows, np.empty((64 + number // 8, self.width))])
            inputs = seen.embed(seen.positions[[number]])
            self._rows[[number]], left_out = self._basis.features(inputs)
            self._left_out = np.append(self._left_out, left_out)
            self._prior = np.append(self._prior, prior_mean(inputs))
        for number, fold in seen.history.asked[self._asked :]:
            self._expected.observe(self._job_rows(number, fold), 0.0, self._variances(number))
        for index in range(self._ended, len(seen.jobs)):
            number, fold = seen.jobs[index]
            value = self._scale(seen.scores[index], fold)
            self._told.observe(
                self._job_rows(number, fold), value - self._prior[number], self._variances(number) + misfit(value)
            )
        self._evaluations, self._asked, self._ended = len(seen.positions), seen.history.folds_asked, len(seen.jobs)
        self.means = self._rows[: self._evaluations] @ self._told.mean[: self.width] + self._prior

    def deviations(self, numbers: Indices) -> Array:
        return np.linalg.norm(self._rows[numbers] @ self._told.root[: self.width], axis=1)

    def spreads(self, numbers: Indices) -> Array:
        return self._rows[numbers] @ self._expected.root[: self.width]

    def mean_at(self, positions: Array) -> Array:
        inputs = self._seen.embed(positions)
        return self._basis.features(inputs)[0] @ self._told.mean[: self.width] + prior_mean(inputs)

    def predict(self, positions: Array) -> tuple[Array, Array, Array]:
        inputs = self._seen.embed(positions)
        rows, left_out = self._basis.features(inputs)
        return (
            rows @ self._told.mean[: self.width] + prior_mean(inputs),
            rows @ self._expected.root[: self.width],
            left_out,
        )

    def _job_rows(self, numbers: Any, folds: Any) -> Array:
        return np.hstack([self._rows[numbers], self._folds[folds]])

    def _variances(self, numbers: Any) -> Any:
        return self.kernel.noise**2 + self._left_out[numbers]
