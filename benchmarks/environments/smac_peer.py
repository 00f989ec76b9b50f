"""SMAC's facade for hyperparameters: a random forest, which knows the conditions."""

from smac import HyperparameterOptimizationFacade as Facade
from smac import Scenario
from smac.runhistory import TrialValue

from benchmarks.environments.config_space import configuration_space


class Peer:
    def __init__(self, space, seed, budget, retrain_after):
        """The budget sizes the initial design. The forest is refitted after every `retrain_after` proposals."""
        scenario = Scenario(configuration_space(space, seed), deterministic=True, n_trials=budget, seed=seed)
        self._smac = Facade(
            scenario,
            lambda config, seed: 0,  # never called, since we ask and tell
            config_selector=Facade.get_config_selector(scenario, retrain_after=retrain_after),
            logging_level=40,
            overwrite=True,
        )
        self._trials = []

    def ask(self):
        self._trials.append(trial := self._smac.ask())
        return len(self._trials) - 1, dict(trial.config)

    def tell(self, job, score):
        self._smac.tell(self._trials[job], TrialValue(cost=1 - score), save=False)
