"""Run folders with a really trained winner, made without the cost of starting Ray."""

import json

from click.testing import CliRunner

from benchmarks.harness import write_config
from flocktune.orchestrator.cli.main import main
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.jobs import TrainingJob
from tests.trainer.helpers import train


def finished_run(project, table, model=None, released=False, **data):
    """`released` leaves the recipe out of the journal, as the first release did."""
    project.mkdir(exist_ok=True)
    settings = {"model": {"width": 8, "heads": 2} | (model or {}), "training": {"max_epochs": 5, "learning_rate": 0.01}}
    config = load_config(write_config(project, data={"table": str(table), **data}, search={"folds": 1}, **settings), {})
    dataset = prepare_dataset(config.data, 1, config.seed)
    described = {key: value for key, value in dataset.describe().items() if not (released and key == "recipe")}
    folder = RunFolder(project / "run")
    folder.create(config.stored())
    final = train(dataset, [TrainingJob("final", config.model, config.training, None, 0)])["final"]
    for name, content in final.files.items():
        write_durably(folder.winner / name, content)
    recorder = Recorder(folder, SearchState(**folder.read_header()))
    recorder.append({"kind": "prepared", "dataset": described})
    recorder.append({"kind": "winner", "evaluation": 0})
    recorder.close({"kind": "ending", "state": "finished"})
    folder.unlock()
    return folder.path


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def predicted(*arguments):
    result = command("predict", *arguments, "--json")
    assert result.exit_code == 0, result.stderr or result.exception
    return json.loads(result.stdout)["predictions"]


def refusal(*arguments):
    result = command("predict", *arguments)
    assert (result.exit_code, result.stdout) == (2, ""), result.exception
    return result.stderr
