"""Lets `ray.tune.report`, `get_checkpoint` and `get_context` work in a user's function."""

import shutil
from pathlib import Path
from typing import Any

from flocktune.orchestrator.own_code.job import RunningJob
from flocktune.trainer.files.trees import remove_tree


class TuneSession:
    """Has the attributes of Ray's own session that those functions read."""

    world_rank = None  # which tells Ray that this is Tune, and not Train

    def __init__(self, job: RunningJob, key: str) -> None:
        self._job, self.trial_id, self.trial_name, self.experiment_name = job, key, key, "flocktune"
        self._has_checkpoint = job.step > 0

    @property
    def trial_dir(self) -> str:
        return str(self._job.directory)

    @property
    def loaded_checkpoint(self) -> Any:
        from ray import tune

        return tune.Checkpoint.from_directory(self._folder) if self._has_checkpoint else None

    def report(self, metrics: dict[str, Any], checkpoint: Any = None) -> None:
        if checkpoint:
            with checkpoint.as_directory() as source:
                self._replace_checkpoint(Path(source).resolve())
            self._has_checkpoint = True
        self._job.report(metrics, checkpoint=bool(checkpoint))

    @property
    def _folder(self) -> Path:
        return self._job.directory / "checkpoint"

    def _replace_checkpoint(self, source: Path) -> None:
        """By way of a draft outside the job's folder, since `source` may be that folder or lie in it."""
        draft = self._job.directory.with_name("tune-checkpoint")
        remove_tree(draft)
        ours = [self._folder.name]
        shutil.copytree(source, draft, ignore=lambda folder, _: ours * (Path(folder) == self._job.directory))
        remove_tree(self._folder)
        draft.rename(self._folder)
