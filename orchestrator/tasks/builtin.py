"""Runs jobs on the built-in cohort trainer."""

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.config.binding import TrainerSettings
from flocktune.orchestrator.core.messages import WITHOUT_GPUS, Assignment, Outcome
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.devices import CPU, require_gpu
from flocktune.trainer.jobs import TrainingJob


class CohortRunner:
    def __init__(
        self, dataset: Dataset, settings: TrainerSettings, checkpoint_seconds: float, shape: WorkerShape
    ) -> None:
        # Imported here so that torch loads on the workers alone.
        from flocktune.trainer.cohort.trainer import CohortTrainer

        self.device = require_gpu(WITHOUT_GPUS) if shape.gpus else CPU
        # Ray doesn't hide the GPUs from a worker that was given none.
        device, share = ("cuda", min(shape.gpus, 1)) if shape.gpus else ("cpu", 1)
        self._trainer = CohortTrainer(dataset, shape.threads, device, checkpoint_seconds, gpu_share=share)
        self._settings = settings
        self.capacity = self._trainer.capacity(settings.model, settings.training)

    @property
    def held(self) -> int:
        return self._trainer.held

    def add(self, assignment: Assignment) -> None:
        key, fold, seed = assignment.key, assignment.fold, assignment.seed
        settings = self._settings.with_params(assignment.params)
        self._trainer.add(TrainingJob(key, settings.model, settings.training, fold, seed, assignment.checkpoint))

    def advance(self) -> list[Outcome]:
        return self._trainer.advance()
