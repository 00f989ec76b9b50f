"""Simulated cross-validation: a true surface, and noisy folds that average to it."""

from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from flocktune.search_spaces import Choice, Integer, LogUniform, Params, Simplex, Space, Uniform
from flocktune.search_spaces.parameters import Array

FOLDS = 5
TOP_SCORE = 0.75
FOLD_SPREAD = 0.03  # how much easier one fold is than another
FOLD_DISAGREEMENT = 0.005  # how much folds differ on which parameters are good
SEED_NOISE = 0.01


@dataclass
class Task:
    """`regret` is how far a point's true score is below the best there is."""

    space: Space
    regret: Callable[[Params], float]
    rng: np.random.Generator
    noise: float = SEED_NOISE

    def __post_init__(self) -> None:
        self._offsets = self.rng.normal(0, FOLD_SPREAD, FOLDS)
        self._waves = self.rng.normal(0, 4 / np.sqrt(self.space.dimensions), (FOLDS, self.space.dimensions))
        self._phases = self.rng.uniform(0, 2 * np.pi, FOLDS)

    def train(self, params: Params, fold: int) -> tuple[float, float]:
        """A score, and the time it took."""
        score = TOP_SCORE - self.regret(params) + self.fold_effect(params, fold) + self.rng.normal(0, self.noise)
        return score, self.rng.lognormal(0, 0.3)

    def fold_effect(self, params: Params, fold: int) -> float:
        waves = np.sin(self._waves @ self.space.encode(params) + self._phases)
        effects = self._offsets + FOLD_DISAGREEMENT * np.sqrt(2) * waves
        return float(effects[fold] - effects.mean())


def task_rng(family: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([crc32(family.encode()), seed])


def _space(extra: int = 0, **more: object) -> Space:
    """The ECMAF particle, five dimensions, and further floats."""
    base = {"weights": Simplex(["visual", "audio", "text"]), "rate": LogUniform(1e-5, 1e-2), "dropout": Uniform(0, 0.6)}
    return Space({**base, **{f"x{index}": Uniform(0, 1) for index in range(extra)}, **more})


def _optimum(space: Space, rng: np.random.Generator) -> Array:
    """Somewhere off the walls."""
    position = rng.uniform(0.15, 0.85, space.dimensions)
    position[:3] = 0.1 + 0.7 * rng.dirichlet(np.ones(3))
    return position


def _stretch(dimensions: int, rng: np.random.Generator) -> Array:
    """Parameters that interact, and of which some matter far more than others."""
    importance = rng.permutation(np.geomspace(1, 0.25 if dimensions <= 6 else 0.1, dimensions))
    mixing = np.eye(dimensions) + rng.normal(0, 0.5 / np.sqrt(dimensions), (dimensions, dimensions))
    stretch = mixing * importance
    return np.array(2.5 * stretch / np.linalg.norm(stretch))


def _task(
    space: Space, loss: Callable[[Array], float], optimum: Array, rng: np.random.Generator, noise: float = SEED_NOISE
) -> Task:
    """Scores level off far from the optimum, and collapse where the learning rate is well above the best one."""
    cliff = optimum[3] + rng.uniform(0.25, 0.5)

    def regret(params: Params) -> float:
        position = space.encode(params)
        return float(0.3 * -np.expm1(-loss(position)) + 0.3 * np.clip((position[3] - cliff) / 0.05, 0, 1))

    return Task(space, regret, rng, noise)


def smooth(rng: np.random.Generator, extra: int = 0, noise: float = SEED_NOISE) -> Task:
    space = _space(extra)
    optimum, stretch = _optimum(space, rng), _stretch(space.dimensions, rng)
    return _task(space, lambda x: float(np.sum((stretch @ (x - optimum)) ** 2)), optimum, rng, noise)


def face(rng: np.random.Generator) -> Task:
    """One modality only does harm, so its best weight is 0."""
    space = _space()
    optimum, stretch, harmful = _optimum(space, rng), _stretch(space.dimensions, rng), rng.integers(3)
    optimum[harmful] = 0
    optimum[:3] /= optimum[:3].sum()
    return _task(space, lambda x: float(np.sum((stretch @ (x - optimum)) ** 2) + 0.25 * x[harmful]), optimum, rng)


def multimodal(rng: np.random.Generator) -> Task:
    """Five basins. The deepest is the narrowest, and the others bottom out 0.015 to 0.05 below it."""
    space = _space()
    centres = np.array([_optimum(space, rng) for _ in range(5)])
    stretches = np.array([_stretch(space.dimensions, rng) * width for width in (1.5, 1.2, 1.2, 1.2, 1.2)])
    floors = np.array([0, *rng.uniform(0.05, 0.18, 4)])

    def loss(x: Array) -> float:
        return float(np.min(floors + np.sum(np.einsum("bij,bj->bi", stretches, x - centres) ** 2, axis=1)))

    return _task(space, loss, centres[0], rng)


def kinked(rng: np.random.Generator) -> Task:
    """Sharp ridges, three times as steep on one side as on the other."""
    space = _space()
    optimum, stretch = _optimum(space, rng), _stretch(space.dimensions, rng)
    stretch *= rng.choice([-1, 1], (space.dimensions, 1))

    def loss(x: Array) -> float:
        distances = stretch @ (x - optimum)
        return float(np.sum(np.maximum(0.75 * distances, -0.25 * distances)))

    return _task(space, loss, optimum, rng)


def mixed(rng: np.random.Generator) -> Task:
    """Two integers and two choices. Each option has a cost, and moves the best learning rate."""
    space = _space(
        layers=Integer(1, 6), heads=Integer(1, 16), optimizer=Choice([*"abc"]), activation=Choice([*"vwxyz"])
    )
    optimum, stretch = space.snap(_optimum(space, rng))[:7], _stretch(7, rng)
    costs = [rng.permutation([0, *rng.uniform(0.02, 0.2, count - 1)]) for count in (3, 5)]
    shifts = [rng.uniform(-0.1, 0.1, count) * (cost > 0) for count, cost in zip((3, 5), costs, strict=True)]

    def loss(x: Array) -> float:
        first, second = int(x[7] * 3), int(x[8] * 5)
        distance = x[:7] - optimum
        distance[3] -= shifts[0][first] + shifts[1][second]
        return float(np.sum((stretch @ distance) ** 2) + costs[0][first] + costs[1][second])

    return _task(space, loss, optimum, rng)


FAMILIES: dict[str, Callable[[np.random.Generator], Task]] = {
    "smooth": smooth,
    "face": face,
    "multimodal": multimodal,
    "kinked": kinked,
    "noisy": lambda rng: smooth(rng, noise=4 * SEED_NOISE),
    "mixed": mixed,
    "10-d": lambda rng: smooth(rng, extra=5),
    "20-d": lambda rng: smooth(rng, extra=15),
}
