"""The callbacks for transformers and Lightning, and their examples, with the real libraries."""

import inspect
import runpy
import shutil
import sys
from itertools import product
from pathlib import Path

import lightning
import pandas as pd
import pytest
import pytorch_lightning
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.harness import summary_of
from flocktune.orchestrator.callbacks.lightning import JobCallback as LightningCallback
from flocktune.orchestrator.callbacks.transformers import JobCallback as TransformersCallback
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.own_code.job import JobStopped, RunningJob
from flocktune.orchestrator.own_code.program import Start
from tests.tasks.conftest import runners_closed  # noqa: F401
from tests.tasks.driving import drive

EXAMPLES = Path(__file__).parents[2] / "examples"
POINTS = [{"x": torch.tensor([n / 8, n % 3]), "labels": torch.tensor([n / 4])} for n in range(8)]


class Attempt:
    """A job in this process. It is stopped at step `stop`, and `resumed` starts from its last checkpoint."""

    def __init__(self, folder, stop=None, step=0):
        self.directory, self.reports = folder / "job", []
        self.directory.mkdir(parents=True, exist_ok=True)
        self.job = RunningJob(Start("key", {}, 0, 7, self.directory, step), "score", self._take)
        self._stop, self._next = stop, folder / "next"

    def _take(self, report):
        self.reports.append(report)
        if self.job.step == self._stop:
            return False
        if report.checkpoint:
            shutil.rmtree(self._next, ignore_errors=True)
            shutil.copytree(self.directory, self._next / "job")
            self._saved_step = self.job.step
        return True

    def resumed(self):
        shutil.rmtree(self.directory)
        return Attempt(self._next, step=self._saved_step)

    def values(self, name):
        return [each.metrics[name] for each in self.reports]

    def checkpoints(self):
        return [step for step, each in enumerate(self.reports, 1) if each.checkpoint]


def stopped(fit, folder, step, **options):
    with pytest.raises(JobStopped):
        fit((attempt := Attempt(folder, stop=step)).job, **options)
    return attempt


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(2, 1)

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(y := self.layer(x), labels), "logits": y}


def fit_transformers(job, eval_dataset=POINTS, resumes=True, **options):
    """Four epochs of two batches. The loss falls, so with `greater_is_better` the first epoch is the best."""
    usual = {"output_dir": job.directory / "out", "eval_strategy": "epoch", "save_strategy": "epoch"}
    small = {"num_train_epochs": 4, "per_device_train_batch_size": 4, "learning_rate": 0.02, "use_cpu": True}
    arguments, callback = transformers.TrainingArguments(**usual | small | options), TransformersCallback(job)
    trainer = transformers.Trainer(Line(), arguments, None, POINTS, eval_dataset, callbacks=[callback])
    trainer.evaluate()
    trainer.train(resume_from_checkpoint=callback.checkpoint if resumes else None)
    trainer.evaluate()
    return trainer.model


def fit_lightning(job, package=lightning.pytorch, resumes=True, checkpoints=True, keeps_best=False, **options):
    """Likewise. `keeps_best` takes the highest loss for the best."""

    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line()

        def training_step(self, batch):
            return self.line(**batch)["loss"]

        def validation_step(self, batch):
            self.log("eval_loss", self.line(**batch)["loss"])

        def on_train_epoch_end(self):
            self.log("epoch", self.current_epoch + 1.0)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    callback, loader = LightningCallback(job, checkpoints=checkpoints), DataLoader(POINTS, 4)
    best = package.callbacks.ModelCheckpoint(job.directory / "best", monitor="eval_loss", mode="max")
    usual = {"max_epochs": 4, "accelerator": "cpu", "logger": False, "enable_progress_bar": False}
    trainer = package.Trainer(callbacks=[callback] + [best] * keeps_best, **usual | options)
    trainer.validate(module := Module(), loader, verbose=False)
    trainer.fit(module, loader, loader, ckpt_path=callback.checkpoint if resumes else None)
    if checkpoints:
        trainer.validate(dataloaders=loader, ckpt_path="best", verbose=False)
    return module.line


def loss_of(model):
    return pytest.approx(model(**next(iter(DataLoader(POINTS, 8))))["loss"].item())


each_library = pytest.mark.parametrize("fit", [fit_transformers, fit_lightning])


@each_library
def test_a_stop_ends_the_training(tmp_path, fit):
    attempt = stopped(fit, tmp_path, 2)
    assert attempt.values("epoch") == [1, 2]
    assert not list(attempt.directory.rglob("checkpoint-6"))


@each_library
def test_a_trainer_that_ignores_the_checkpoint_is_refused(tmp_path, fit):
    with pytest.raises(ValueError, match=r"resumes after step 2.*callback\.checkpoint"):
        fit(stopped(fit, tmp_path, 3).resumed().job, resumes=False)


@pytest.mark.parametrize(
    ("fit", "options", "epochs"),
    [
        (fit_transformers, {}, [1, 2, 3, 4]),
        (fit_transformers, {"eval_on_start": True, "save_total_limit": 1}, [1, 2, 3, 4]),
        (fit_transformers, {"eval_strategy": "steps", "eval_steps": 1, "max_steps": 5}, [0.5, 1, 1.5, 2, 2.5]),
        (fit_lightning, {}, [1, 2, 3, 4]),
        (fit_lightning, {"package": pytorch_lightning}, [1, 2, 3, 4]),
        (fit_lightning, {"limit_val_batches": 0}, [1, 2, 3, 4]),
        (fit_lightning, {"val_check_interval": 0.5}, [1, 2, 3, 4]),
        (fit_lightning, {"max_epochs": -1, "max_steps": 8}, [1, 2, 3, 4]),
        (fit_lightning, {"max_epochs": 8, "check_val_every_n_epoch": 2}, [2, 4, 6, 8]),
    ],
)
def test_a_resumed_job_ends_as_an_unbroken_one(tmp_path, fit, options, epochs):
    model = fit((unbroken := Attempt(tmp_path / "unbroken")).job, **options)
    assert unbroken.values("epoch") == epochs
    resumed = stopped(fit, tmp_path / "broken", 3, **options).resumed()
    torch.testing.assert_close(fit(resumed.job, **options).state_dict(), model.state_dict(), rtol=0, atol=0)
    assert resumed.values("epoch") == epochs[2:]
    assert {each.name for each in tmp_path.iterdir()} == {"broken", "unbroken"}  # nothing is left in the project


BEST = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}


@pytest.mark.parametrize(
    ("fit", "options", "stop"),
    [
        (fit_transformers, BEST | {"save_total_limit": 1}, 3),
        (fit_transformers, BEST | {"save_strategy": "best"}, 3),
        (fit_lightning, {"keeps_best": True}, 2),
        (fit_lightning, {"keeps_best": True, "package": pytorch_lightning}, 3),
    ],
)
def test_the_best_model_may_be_from_before_the_interruption(tmp_path, fit, options, stop):
    first = stopped(fit, tmp_path, stop, **options)
    model = fit((resumed := first.resumed()).job, **options)
    assert loss_of(model) == first.values("eval_loss")[0] > max(resumed.values("eval_loss"))


@pytest.mark.parametrize(
    ("options", "checkpoints"),
    [
        ({}, [1, 2, 3]),
        ({"save_strategy": "steps", "save_steps": 3}, []),  # it saves only between evaluations
        ({"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 3, "eval_steps": 2}, [3]),
        (BEST | {"save_strategy": "best"}, [1]),
        ({"save_only_model": True}, []),
        ({"save_strategy": "no", "output_dir": "elsewhere"}, []),
    ],
)
def test_transformers_makes_a_checkpoint_only_where_it_saves_what_it_evaluated(tmp_path, options, checkpoints):
    fit_transformers((attempt := Attempt(tmp_path)).job, **options)
    assert (attempt.values("epoch"), attempt.checkpoints()) == ([1, 2, 3, 4], checkpoints)


def test_transformers_reports_several_datasets_as_one_step(tmp_path):
    model = fit_transformers((attempt := Attempt(tmp_path)).job, {"all": POINTS, "few": POINTS[:2]})
    assert len(attempt.values("eval_few_loss")) == 4
    assert attempt.values("eval_all_loss")[-1] == loss_of(model)
    assert attempt.checkpoints() == [1, 2, 3]


def test_transformers_may_not_save_outside_the_job(tmp_path):
    with pytest.raises(ValueError, match=r"output_dir 'elsewhere' is outside job\.directory"):
        fit_transformers(Attempt(tmp_path).job, output_dir="elsewhere")


def test_lightning_without_checkpoints_writes_nothing(tmp_path):
    model = fit_lightning((attempt := Attempt(tmp_path)).job, checkpoints=False)
    assert (attempt.values("eval_loss")[3], attempt.checkpoints()) == (loss_of(model), [])
    assert list(tmp_path.rglob("*")) == [attempt.directory]


def test_the_older_name_of_lightning_is_enough(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch.callbacks", None)
    callback_class = runpy.run_path(inspect.getfile(LightningCallback))["JobCallback"]
    assert callback_class.__bases__ == (pytorch_lightning.callbacks.Checkpoint,)


KILLED_ONCE = """
import os
import signal
from pathlib import Path

import train as example

def train(params, job):
    def report(metrics, checkpoint, report=job.report):
        with open("steps", "a") as steps:
            print(job.step + 1, file=steps)
        if job.step == 2 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        reported.update(metrics)
        report(metrics, checkpoint)

    job.report, reported = report, {}
    returned = example.train(params, job)
    (job.directory / "score").write_text(str(float((returned or reported)[METRIC])))
    return returned
"""


def killed_once(example, folder, metric):
    """A copy of the example whose first job dies in its third epoch. Each job notes its own score, since the search's
    is a mean over seeds.
    """
    project = shutil.copytree(EXAMPLES / example, folder / "project")
    (project / "killed_once.py").write_text(f"METRIC = {metric!r}{KILLED_ONCE}")
    config = project / "search.yaml"
    config.write_text(config.read_text().replace("train.py:train", "killed_once.py:train"))
    return project


def steps_in(project):
    return [int(each) for each in (project / "steps").read_text().split()]


def test_the_transformers_example(tmp_path, monkeypatch):
    words = {"good": "positive", "lovely": "positive", "bad": "negative", "awful": "negative"}
    rows = [(f"{word} {thing}", words[word]) for word, thing in product(words, ["film", "meal", "day"])]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(table := tmp_path / "synthetic.csv")
    monkeypatch.setenv("TEXTS_CSV", str(table))
    project, winner = killed_once("transformers", tmp_path, "eval_accuracy"), tmp_path / "run/winner"
    drive(load_config(project / "search.yaml", {"search": {"max_evaluations": 1, "finalists": 1}}), tmp_path / "run")
    assert steps_in(project)[:5] == [1, 2, 3, 3, 4]

    assert not list(winner.rglob("checkpoint*"))
    rows = runpy.run_path(project / "train.py")["VALIDATION"]
    answers = transformers.pipeline("text-classification", str(winner))(list(rows.text))
    accuracy = (rows.label == [each["label"] for each in answers]).mean()
    assert accuracy == pytest.approx(float((winner / "score").read_text()))


def test_the_lightning_example_on_ray(runs):
    project, winner = killed_once("lightning", runs, "val_accuracy"), runs / "run/winner"
    small = ["--set=search.max_evaluations=3", "--set=search.finalists=1", "--set=search.max_in_flight=1"]
    summary = summary_of("search", project / "search.yaml", "--run-dir", runs / "run", *small)
    assert summary["best"]["score"] > 0.85
    assert steps_in(project)[:11] == [1, 2, 3, *range(3, 11)]
    assert not [*project.rglob("*.ckpt"), *project.rglob("lightning_logs")]

    example = runpy.run_path(project / "train.py")
    model = example["Classifier"].load_from_checkpoint(winner / "job.ckpt", map_location="cpu").eval()
    pixels, labels = next(iter(DataLoader(example["VALIDATION"], 512)))
    accuracy = (model(pixels).argmax(-1) == labels).float().mean().item()
    assert accuracy == pytest.approx(float((winner / "score").read_text()))
