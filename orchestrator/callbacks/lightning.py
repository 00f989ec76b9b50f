"""Reports the epochs of Lightning's `Trainer` to a job."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flocktune.orchestrator.own_code.job import RunningJob

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_DIRECTORY_KEY = "flocktune_job_directory"


def _checkpoint_classes() -> list[type]:
    """Lightning has two names, which are often both installed, and each Trainer knows only its own classes."""
    classes = []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ImportError):
            classes.append(import_module(f"{package}.callbacks").Checkpoint)
    return classes or [import_module("lightning.pytorch.callbacks").Checkpoint]  # which raises the reason


class JobCallback(*_checkpoint_classes()):  # type: ignore[misc]
    """Each epoch is one step. Where the Trainer validates, only the epochs that it validates in are.

    Before each report it saves `job.ckpt` in the job's folder, in place of the default `ModelCheckpoint`. Train with
    `trainer.fit(model, ckpt_path=callback.checkpoint)`, which is None in a new job. To save nothing, pass
    `checkpoints=False` here: Lightning refuses this callback under `enable_checkpointing=False`.
    """

    def __init__(self, job: RunningJob, *, checkpoints: bool = True) -> None:
        self._job, self._checkpoints, self._path = job, checkpoints, job.directory / "job.ckpt"
        self._has_news = False
        self.checkpoint = str(self._path) if job.step and self._path.exists() else None

    @property
    def best_model_path(self) -> str:
        """What `trainer.test()` loads. As with the default `ModelCheckpoint`, it is the latest."""
        return str(self._path) if self._path.exists() else ""

    def setup(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Last even of the checkpoint callbacks, so that the snapshot holds what a ModelCheckpoint saves in that epoch.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda each: each is self)

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self._has_news = False  # the sanity check is none
        if self.checkpoint and not (trainer.ckpt_path and self._path.samefile(trainer.ckpt_path)):
            raise ValueError(
                f"this job resumes after step {self._job.step}, but the Trainer doesn't start there. "
                "Call trainer.fit(model, ckpt_path=callback.checkpoint)"
            )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._has_news |= not trainer.enable_validation

    def on_validation_end(self, *_: Any) -> None:
        self._has_news = True

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        if not self._has_news:  # callback_metrics still holds an earlier epoch's score
            return
        self._has_news = False
        if self._checkpoints:
            trainer.save_checkpoint(self._path, weights_only=False)
        # A Trainer that resumed after EarlyStopping would train on.
        self._job.report(trainer.callback_metrics, checkpoint=self._checkpoints and not trainer.should_stop)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[_DIRECTORY_KEY] = str(self._job.directory)

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        # A ModelCheckpoint forgets its best model unless its state names the folder that it has now.
        if earlier := checkpoint.get(_DIRECTORY_KEY):
            checkpoint["callbacks"] = _with_moved_paths(checkpoint["callbacks"], earlier, self._job.directory)


def _with_moved_paths(state: Any, old: str, new: Path) -> Any:
    if type(state) is dict:
        return {_with_moved_paths(key, old, new): _with_moved_paths(value, old, new) for key, value in state.items()}
    if isinstance(state, str) and Path(state).is_relative_to(old):
        return str(new / Path(state).relative_to(old))
    return state
