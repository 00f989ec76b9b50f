"""The quality of a pick: its cross-validated J when it is trained again with seeds that no search used."""

from statistics import fmean

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.config.binding import TrainerSettings
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.tasks.base import WorkerContext
from flocktune.orchestrator.tasks.builtin import CohortRunner
from flocktune.trainer.jobs import Checkpoint, Trained
from flocktune.trainer.settings import TrainingSettings
from flocktune.trainer.user_code.resolver import Resolver


class Judge:
    def __init__(self, dataset, model, folds=5, seeds=3, training=None):
        settings = TrainerSettings(model, training or TrainingSettings())
        worker = WorkerContext(WorkerShape(1, 1, 0), Resolver(), lambda path, *_: path)
        self.runner = CohortRunner(dataset, dataset.path, settings, 1e9, worker)
        self.jobs = [(fold, 1_000_000 + 100 * seed + fold) for fold in range(folds) for seed in range(seeds)]
        self.known = {}

    def __call__(self, params):
        if repr(params) not in self.known:
            self.known[repr(params)] = fmean(each["score"] for each in self.train(params, self.jobs))
        return self.known[repr(params)]

    def train(self, params, jobs):
        """The metrics of each (fold, seed), in no order. A training that diverges scores 0."""
        for fold, seed in jobs:
            self.runner.add(Assignment(str(seed), params, fold, seed))
        ended = []
        while self.runner.held:
            ended += [each for each in self.runner.advance() if not isinstance(each, Checkpoint)]
        return [each.metrics if isinstance(each, Trained) else {"score": 0.0, "epochs": 1} for each in ended]
