"""Where trainings fail, learnt apart from the scores: a Gaussian process classifier of success."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit

from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.strategies.gaussian_process import Basis, Kernel
from flocktune.orchestrator.core.strategies.observations import Embedding, milestone
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

FIT_ROWS = 200
REFIT_GROWTH = 1.05
# The prior, in log odds. Most failures lie beyond a limit, such as a GPU's memory, and the slope carries that outwards.
SLOPE_DEVIATION = 40.0
SURFACE_DEVIATION = 4.0
LENGTH = 0.25  # of the unit box's diagonal


class Feasibility:
    """Logistic regression on the process's features, fitted to evaluations that have a score or have failed."""

    def __init__(self, space: Space, evaluations: Sequence[Evaluation] = ()) -> None:
        if len(evaluations) > FIT_ROWS:
            # The first evaluations cover the space, and the latest lie where the swarm is.
            evaluations = [*evaluations[: FIT_ROWS // 2], *evaluations[-FIT_ROWS // 2 :]]
        succeeded = [not each.failed for each in evaluations]
        self._is_fitted = len(set(succeeded)) == 2
        if not self._is_fitted:
            return
        # Imported here because it takes a second, and most searches have no failure.
        from sklearn.linear_model import LogisticRegression

        self._embed = Embedding(space)
        positions = np.array([each.position for each in evaluations])
        kernel = Kernel(np.full(space.dimensions, LENGTH * np.sqrt(space.dimensions)), SURFACE_DEVIATION, 0, 0, 0)
        self._basis = Basis(kernel, self._embed.columns, self._embed(positions), np.ones(len(positions)))
        self._classifier = LogisticRegression(solver="newton-cholesky").fit(self._features(positions), succeeded)

    def log_chances(self, positions: Array) -> Array:
        """The logarithm of the probability that a training succeeds at each position."""
        if not self._is_fitted:
            return np.zeros(len(positions))
        return np.array(log_expit(self._features(positions) @ self._classifier.coef_[0] + self._classifier.intercept_))

    def _features(self, positions: Array) -> Array:
        inputs = self._embed(positions)
        return np.hstack([self._basis.features(inputs)[0], SLOPE_DEVIATION * (inputs - 0.5)])


class FeasibilityCache:
    """Fits again at each failure and at milestones of the scores, so that the fit depends on the history alone."""

    def __init__(self, space: Space, history: History) -> None:
        self._space, self._history = space, history
        self._fitted_to, self._model = (0, 0), Feasibility(space)

    def current(self) -> Feasibility:
        history = self._history
        failures, scores = len(history.failed), milestone(len(history.scored), REFIT_GROWTH)
        if failures and (failures, scores) != self._fitted_to:
            numbers = sorted(history.failed.union(number for number, _ in history.scored[:scores]))
            self._model = Feasibility(self._space, [history.evaluations[number] for number in numbers])
            self._fitted_to = failures, scores
        return self._model
