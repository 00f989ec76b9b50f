"""Reports the evaluations of transformers' `Trainer` to a job."""

import json
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from flocktune.orchestrator.own_code.job import RunningJob

_STATE_FILE = "trainer_state.json"


class JobCallback(TrainerCallback):  # type: ignore[misc]
    """Each evaluation during training is one step, and also a checkpoint if the Trainer saves right after it.

    Train with `trainer.train(resume_from_checkpoint=callback.checkpoint)`, which is None in a new job.
    """

    def __init__(self, job: RunningJob) -> None:
        self.checkpoint = _prepare_checkpoint(job.directory) if job.step else None
        self._job, self._is_training = job, False
        self._metrics: dict[str, Any] = {}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        if args.save_strategy != "no" and not Path(args.output_dir).resolve().is_relative_to(self._job.directory):
            raise ValueError(
                f"output_dir {str(args.output_dir)!r} is outside job.directory, so jobs would overwrite each other's "
                'checkpoints and none could resume. Set output_dir=job.directory, or save_strategy="no"'
            )
        if self.checkpoint and not state.global_step:
            raise ValueError(
                f"this job resumes after step {self._job.step}, but the Trainer starts afresh. "
                "Call trainer.train(resume_from_checkpoint=callback.checkpoint)"
            )

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._is_training = True  # only now, since eval_on_start comes after on_train_begin
        self._report()

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        # The report waits for the next event: each dataset has a call of its own, and save_strategy="best" decides
        # whether to save only after the last.
        if self._is_training:
            self._metrics |= metrics

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # A Trainer that resumed where it had stopped would train on, and one without its optimizer would train wrongly.
        self._report(checkpoint=not (control.should_training_stop or args.save_only_model))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._is_training = False
        self._report()

    def _report(self, checkpoint: bool = False) -> None:
        metrics, self._metrics = self._metrics, {}
        if metrics:
            self._job.report(metrics, checkpoint)


def _prepare_checkpoint(directory: Path) -> str | None:
    """The Trainer's latest checkpoint folder, made fit to resume from at its new path."""
    states = {path: json.loads(path.read_bytes()) for path in directory.rglob(f"checkpoint-*/{_STATE_FILE}")}
    if not states:
        return None
    path, state = max(states.items(), key=lambda each: each[1]["global_step"])
    # This path is the interrupted attempt's, with which load_best_model_at_end would load nothing.
    if best := state["best_model_checkpoint"]:
        state["best_model_checkpoint"] = str(path.parent.with_name(Path(best).name))
        path.write_text(json.dumps(state, indent=2))
    return str(path.parent)
