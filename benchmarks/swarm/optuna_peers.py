"""Optuna's samplers and pruners, with a trial's folds as its steps."""

import warnings
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from benchmarks.swarm.methods import Method, Setup, break_stick, job_of
from flocktune.orchestrator import Job
from flocktune.search_spaces import Choice, Integer, Params, Simplex, Space

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass
class _Trial:
    trial: optuna.Trial
    params: Params
    order: list[int]
    scores: dict[int, float] = field(default_factory=dict)


class Optuna(Method):
    """Without a pruner a trial's folds run side by side; with one they run in turn. Scores must be positive."""

    def __init__(
        self, setup: Setup, sampler: optuna.samplers.BaseSampler, pruner: optuna.pruners.BasePruner | None
    ) -> None:
        self._setup = setup
        self._pruner = pruner
        self._paired = isinstance(pruner, optuna.pruners.WilcoxonPruner)
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        self._distributions = distributions(setup.space)
        self._rng = np.random.default_rng(setup.seed)
        self._trials: list[_Trial] = []
        self._queue: deque[Job] = deque()
        self._leader: _Trial | None = None  # the best mean over all folds

    def ask(self) -> Job | None:
        if not self._queue:
            trial, folds = self._study.ask(self._distributions), self._setup.folds
            # Wilcoxon's test wants the folds shuffled. The other pruners compare like steps, so they need one order.
            order = self._rng.permutation(folds).tolist() if self._paired else list(range(folds))
            self._trials.append(_Trial(trial, decode(self._setup.space, trial.params), order))
            self._enqueue(self._trials[-1], order[:1] if self._pruner else order)
        return self._queue.popleft()

    def tell(self, job: Job, score: float) -> None:
        each = self._trials[job.evaluation]
        each.scores[job.fold] = score
        step = len(each.scores)
        if self._paired:
            each.trial.report(score, job.fold)
        elif self._pruner:
            # The median pruner judges a trial by its best step so far. A sum only grows, so that is the latest.
            each.trial.report(sum(each.scores.values()), step)
        if step == self._setup.folds:
            self._study.tell(each.trial, fmean(each.scores.values()))
            if not self._leader or sum(each.scores.values()) > sum(self._leader.scores.values()):
                self._leader = each
        elif self._pruner and each.trial.should_prune():
            self._prune(each)
        elif self._pruner:
            self._enqueue(each, [each.order[step]])

    def recommend(self) -> dict[str, Params | None]:
        picks = {"best": self._leader.params if self._leader else None}
        if isinstance(sampler := self._study.sampler, optuna.samplers.GPSampler):
            # Optuna has no call for this, but its own model is a better judge of noisy trials than their scores are.
            picks["posterior"] = self._best_by_model(sampler) if sampler._gprs_cache_list else picks["best"]
        return picks

    def _best_by_model(self, sampler: optuna.samplers.GPSampler) -> Params:
        import torch
        from optuna._gp.search_space import SearchSpace

        trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        inputs = SearchSpace(sampler.infer_relative_search_space(self._study, trials[0])).get_normalized_params(trials)
        assert sampler._gprs_cache_list
        means, _ = sampler._gprs_cache_list[0].posterior(torch.from_numpy(inputs))
        return self._trials[trials[int(means.argmax())].number].params

    def _prune(self, each: _Trial) -> None:
        # GPSampler learns nothing from a pruned trial, and Wilcoxon's manual advises an estimate in place of one.
        wants_estimate = self._paired or isinstance(self._study.sampler, optuna.samplers.GPSampler)
        if not (wants_estimate and self._leader):
            self._study.tell(each.trial, state=TrialState.PRUNED)
            return
        gap = fmean(score - self._leader.scores[fold] for fold, score in each.scores.items())
        self._study.tell(each.trial, fmean(self._leader.scores.values()) + min(gap, -1e-9))

    def _enqueue(self, each: _Trial, folds: list[int]) -> None:
        self._queue.extend(job_of(self._setup, each.trial.number, fold, each.params) for fold in folds)


def distributions(space: Space) -> dict[str, BaseDistribution]:
    distributions: dict[str, BaseDistribution] = {}
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Simplex):
            distributions |= {f"{name}/{cut}": FloatDistribution(0, 1) for cut in range(parameter.dimensions - 1)}
        elif isinstance(parameter, Choice):
            distributions[name] = CategoricalDistribution(parameter.options)
        elif isinstance(parameter, Integer):
            distributions[name] = IntDistribution(int(parameter.low), int(parameter.high))
        else:
            distributions[name] = FloatDistribution(0, 1)
    return distributions


def decode(space: Space, values: Params) -> Params:
    params = dict(space.entries)
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Simplex):
            cuts = np.array([values[f"{name}/{cut}"] for cut in range(parameter.dimensions - 1)])
            params[name] = parameter.decode(break_stick(cuts))
        elif isinstance(parameter, Choice | Integer):
            params[name] = values[name]
        else:
            params[name] = parameter.decode(np.array([values[name]]))
    return params


def _pruner(name: str | None) -> optuna.pruners.BasePruner | None:
    match name:
        case "wilcoxon":
            # At the default threshold, 0.1, no trial can be stopped before its fourth fold.
            return optuna.pruners.WilcoxonPruner(p_threshold=0.3)
        case "median":
            return optuna.pruners.MedianPruner()
        case "halving":
            return optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    return None


def tpe(setup: Setup, pruner: str, multivariate: bool = False) -> Optuna:
    """On the tuning tasks, sampling each parameter alone did better than Optuna's default, and the liar helped."""
    sampler = optuna.samplers.TPESampler(seed=setup.seed, multivariate=multivariate, constant_liar=True)
    return Optuna(setup, sampler, _pruner(pruner))


def gp(setup: Setup, pruner: str | None) -> Optuna:
    return Optuna(setup, optuna.samplers.GPSampler(seed=setup.seed), _pruner(pruner))
