"""`job`: its reports, its checkpoints, its stop, and the folder that the winner leaves."""

import csv
import json
import re
from pathlib import Path

import pytest

from benchmarks.harness import journal
from flocktune.orchestrator import export_folds, search_status, write_report
from flocktune.orchestrator.config.loading import build_config
from flocktune.orchestrator.core.messages import Crashed, StepReport, Stopped
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.trainer.jobs import Failed, Trained
from tests.tasks.driving import drive, events_of, job, project, runner_of, train

COUNTING = """
import os, signal
from pathlib import Path

def train(params, job):
    state = job.directory / "deep" / "state.txt"
    total = int(state.read_text()) if job.step else 0
    for epoch in range(job.step, 6):
        with open("epochs", "a") as file:
            file.write(str(epoch))
        total += epoch
        state.parent.mkdir(exist_ok=True)
        state.write_text("torn")
        if epoch == 3 and (fault := Path("fault")).exists():
            if fault.read_text() == "kill":
                fault.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("no data")
        state.write_text(str(total))
        job.report({"score": total, "text": "passed over"}, checkpoint=True)
"""
AS_FOR_TUNE = """
import os, tempfile
from pathlib import Path
from ray import tune

def train(config):
    first, total = 0, 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            first, total = map(int, Path(folder, "state.txt").read_text().split())
    assert tune.get_context().get_trial_id() == "search-0-0"
    for epoch in range(first, 6):
        with open("epochs", "a") as file:
            file.write(str(epoch))
        total += epoch
        if epoch == 3 and (fault := Path("fault")).exists():
            fault.unlink()
            os._exit(1)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.txt").write_text(f"{epoch + 1} {total}")
            tune.report({"score": total}, checkpoint=tune.Checkpoint.from_directory(folder))
"""
CURVES = """
import json, random

def train(params, job):
    for step in range(job.step + 1, 10):
        score = 1 - (params["x"] - 0.3) ** 2 - 1 / step + NOISE * random.random()
        (job.directory / "model.json").write_text(json.dumps([params["x"], job.fold, step, score]))
        job.report(score, checkpoint=True)
NOISE = 0
"""


def steps(events):
    return [(each.step, each.metrics["score"]) for each in events if isinstance(each, StepReport)]


@pytest.mark.parametrize("code", [COUNTING, AS_FOR_TUNE], ids=["job", "tune"])
def test_a_killed_job_goes_on_from_its_last_whole_checkpoint_on_another_worker(tmp_path, code):
    (tmp_path / "fault").write_text("kill")
    assert isinstance(train(runner_of(tmp_path, code), [job()])[0], Crashed)
    events = events_of(runner_of(tmp_path, code), [job(was_begun=True)])
    assert (tmp_path / "epochs").read_text() == "0123345"
    assert steps(events) == [(1, 0), (2, 1), (3, 3), (4, 6), (5, 10), (6, 15)]
    assert events[-1].metrics == {"score": 15}
    assert len([each for each in (tmp_path / "run/jobs").rglob("*") if each.is_file()]) == 2  # with its manifest


def test_a_job_whose_outcome_was_lost_is_not_trained_again(tmp_path):
    runner = runner_of(tmp_path, COUNTING)
    assert train(runner, [job()]) == train(runner, [job(was_begun=True)])
    assert (tmp_path / "epochs").read_text() == "012345"
    train(runner, [job(was_begun=True, x=0.1)])  # the same key for other parameters
    assert (tmp_path / "epochs").read_text() == "012345" * 2


def test_after_an_error_the_checkpoint_is_used_once_and_then_suspected(tmp_path):
    (tmp_path / "fault").write_text("error")
    runner = runner_of(tmp_path, COUNTING)
    assert [type(train(runner, [job(was_begun=bool(tries))])[0]) for tries in range(3)] == [Failed] * 3
    assert (tmp_path / "epochs").read_text() == "0123" + "3" + "0123"


def test_a_stop_passes_a_handler_of_errors_and_costs_no_further_step(tmp_path):
    code = """
        def train(params, job):
            try:
                while True:
                    try:
                        job.report(1)
                    except Exception:
                        pass
            finally:
                open("ended_at", "w").write(str(job.step))
    """
    (runner := runner_of(tmp_path, code)).add(job(rungs=(2, 6)))
    while runner.held:
        for event in runner.advance():
            if isinstance(event, StepReport) and event.waits:
                runner.take_verdict(event.key, goes_on=event.step < 6)
    assert (type(event), (tmp_path / "ended_at").read_text()) == (Stopped, "6")


def test_a_long_curve_is_thinned_and_an_endless_one_ends_past_max_steps(tmp_path):
    code = "def train(params, job):\n    while True:\n        job.report(job.step + 1)"
    events = events_of(runner_of(tmp_path, code, max_steps=5000), [job()])
    told = [step for step, _ in steps(events)]
    assert (told[:1024], told[-1], len(told) < 1200) == (list(range(1, 1025)), 5002, True)
    assert events[-1].metrics == {"score": 5002}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("job.report({'score': 1, 'loss': 5}); job.report({'loss': 4})", {"score": 1, "loss": 4}),
        ("job.report(1); return 2", {"score": 2}),
        ("job.report(1); return {'size': 3}", {"score": 1, "size": 3}),
        ("job.report(1); return object()", {"score": 1}),
        ("job.report(1); job.report(float('nan'))", "score is nan"),
        ("job.report({'accuracy': 1})", "It reported accuracy"),
        ("job.report('good')", "takes a number or a dict of them, got str"),
        ("job.report(1, checkpoint='model.pt')", "save the files in job.directory"),
    ],
)
def test_the_score_is_what_is_returned_or_else_the_last_report(tmp_path, body, expected):
    [outcome] = train(runner_of(tmp_path, f"def train(params, job):\n    {body}"), [job()])
    assert outcome.metrics == expected if isinstance(outcome, Trained) else expected in outcome.error


def test_a_checkpoint_that_cant_be_stored_fails_its_job_with_the_cause(tmp_path):
    runner = runner_of(tmp_path, COUNTING)
    (tmp_path / "run").write_text("in the way")
    [failed] = train(runner, [job()])
    assert re.match(r"the job's folder can't be kept in the run folder: .*run.*: Not a directory", failed.error)
    (tmp_path / "run").unlink()
    assert train(runner, [job(1)])[0].metrics == {"score": 15}


def model(run, name="model.json"):
    return json.loads((run / "winner" / name).read_text())


def test_hopeless_jobs_stop_and_every_output_says_so(tmp_path):
    drive(project(tmp_path, CURVES, objective={"max_steps": 9}, max_evaluations=20), run := tmp_path / "run")
    summary = search_status(run)
    assert summary["stopped_evaluations"] >= 8
    assert model(run) == [summary["best"]["params"]["x"], 0, 9, summary["best"]["score"]]
    assert (summary["model_dir"], summary["model_note"], (run / "jobs").exists()) == (str(run / "winner"), None, False)
    export_folds(run, "folds.csv")
    lines = Path("folds.csv").read_text("utf-8-sig").splitlines()
    rows = [each for each in csv.DictReader(lines) if each["stage"] == "search"]
    assert {(each["progress"], each["steps"]) for each in rows} <= {
        ("complete", "9"),
        ("stopped", "1"),
        ("stopped", "3"),
    }
    page = Path(write_report(run)).read_text()
    assert f"{summary['stopped_evaluations']} evaluations stopped early" in page.partition("Learning curves")[2]
    for source in ("run", "folds.csv"):  # an early score is no known score
        again = project(tmp_path, CURVES, history=source, max_evaluations=1, finalists=1)
        drive(again, other := tmp_path / f"from-{source}")
        assert search_status(other)["history_evaluations"] == 20 - summary["stopped_evaluations"]


def test_a_noisy_winner_s_folder_is_of_its_first_fresh_seed(tmp_path):
    drive(project(tmp_path, CURVES + "NOISE = 0.01", max_evaluations=5), run := tmp_path / "run")
    best = search_status(run)["best"]
    first = next(each for each in journal(run, "confirm") if each["evaluation"] == best["evaluation"])
    assert model(run) == [best["params"]["x"], 0, 9, first["score"]]


def test_each_fold_of_the_winner_has_its_own_folder(tmp_path):
    drive(project(tmp_path, CURVES, max_evaluations=6, folds=3), run := tmp_path / "run")
    x = search_status(run)["best"]["params"]["x"]
    assert [model(run, f"fold-{fold}/model.json")[:2] for fold in range(3)] == [[x, 0], [x, 1], [x, 2]]


def test_only_the_leader_s_folder_is_kept_while_the_search_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("flocktune.orchestrator.service.search_jobs._LEADER_INTERVAL", 0)
    drive(project(tmp_path, CURVES, max_evaluations=50), run := tmp_path / "run", most_jobs=15)
    best = max(journal(run, "tell"), key=lambda each: each["score"])["evaluation"]
    assert {f"search-{best}-0"} <= (kept := {each.name for each in (run / "jobs").iterdir()})
    assert kept <= {f"search-{number}-0" for number in (best, 13, 14)} | previous_leader(run)


def previous_leader(run):
    """The sweep runs a job behind."""
    return {f"search-{max(journal(run, 'tell')[:-1], key=lambda each: each['score'])['evaluation']}-0"}


def test_an_extension_keeps_the_folder_until_another_wins(tmp_path):
    def extended(count):
        config = project(tmp_path, CURVES, points=[{"x": 0.9}, {"x": 0.5}, {"x": 1.0}, {"x": 0.3}])
        return drive(build_config(config.stored(), {"search.max_evaluations": count}, "", tmp_path), run)

    run = tmp_path / "run"
    extended(2)
    assert (model(run)[0], extended(3), model(run)[0]) == (0.5, ["search-2-0"], 0.5)
    extended(4)
    assert model(run)[0] == 0.3


def test_a_winner_from_the_history_is_trained_for_its_folder(tmp_path):
    Path("known.csv").write_text("x,score\n0.3,5\n")
    keys = drive(
        project(tmp_path, CURVES, history="known.csv", max_evaluations=2, finalists=1), run := tmp_path / "run"
    )
    assert (keys[-1], model(run)[0]) == ("keep-0-0", 0.3)
    assert "further training" in search_status(run)["model_note"]


@pytest.mark.parametrize(("extra", "is_saved"), [(1, True), (2, False)])
def test_one_closing_report_is_allowed_and_more_are_pointed_out(tmp_path, extra, is_saved):
    code = f"""
        def train(params, job):
            for _ in range(3 + {extra}):
                job.report(1)
            (job.directory / "model").touch()
    """
    drive(project(tmp_path, code, objective={"max_steps": 3}, max_evaluations=1), run := tmp_path / "run")
    assert (run / "winner/model").exists() == is_saved == ("max_steps" not in str(search_status(run)["model_note"]))


def test_an_evaluation_between_two_folds_keeps_their_folders(tmp_path, monkeypatch):
    monkeypatch.setattr("flocktune.orchestrator.service.search_jobs._LEADER_INTERVAL", 0)
    points = [{"x": each / 20} for each in range(20, 5, -1)]
    code = "def train(params, job):\n    (job.directory / 'model').touch()\n    return -params['x']"
    config = project(tmp_path, code, points=points, strategy="random", folds=3, max_evaluations=15, finalists=1)
    assert drive(config, tmp_path / "run")[-1] == "search-14-2"


def test_a_retry_s_seed_is_not_taken_for_a_fresh_one(tmp_path):
    code = """
        import os, random

        def train(params):
            if not os.path.exists("failed"):
                raise OSError(open("failed", "w"))
            return random.random() - 10 * params["x"]
    """
    drive(project(tmp_path, code, objective={"defaults": {"x": 0}}, max_evaluations=3), run := tmp_path / "run")
    assert search_status(run)["confirmation"]["fresh_seeds"]


@pytest.mark.parametrize("room", [0, 2 << 30])
def test_under_racing_the_best_complete_evaluation_is_kept_and_the_rest_while_there_is_room(
    tmp_path, monkeypatch, room
):
    monkeypatch.setattr("flocktune.orchestrator.service.search_jobs._LEADER_INTERVAL", 0)
    monkeypatch.setattr("flocktune.orchestrator.tasks.winner_folder._RACED_BYTES", room)
    code = "def train(params, job):\n    (job.directory / 'model').write_text('x')\n    return -abs(params['x'] - 0.3)"
    drive(project(tmp_path, code, folds=3, max_evaluations=99), run := tmp_path / "run", most_jobs=80)
    kept, evaluations = {each.name for each in (run / "jobs").iterdir()}, RunFolder(run).read()[0].history.evaluations
    best = max((each for each in evaluations if len(each.scores) == 3), key=lambda each: each.score)
    raced = {f"search-{each.number}-{fold}" for each in evaluations if len(each.scores) < 3 for fold in each.scores}
    assert ({f"search-{best.number}-{fold}" for fold in range(3)} <= kept, raced <= kept) == (True, bool(room))
