"""`objective.command`."""

import json

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness import wait_until
from flocktune.orchestrator import InputError, search_status
from flocktune.orchestrator.core.messages import Crashed, StepReport, Stopped
from flocktune.orchestrator.own_code.command_line import filled_in, named_values
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.storage.code_selection import select
from flocktune.orchestrator.storage.snapshots import Snapshots
from flocktune.orchestrator.tasks import task_for
from tests.tasks.driving import drive, events_of, job, project, runner_of, train

RESUMING = """
import json, os, sys, time
from pathlib import Path

state, first = Path(sys.argv[1], "state"), int(sys.argv[2])
total = int(state.read_text()) if first else 0
for epoch in range(first, 5):
    time.sleep(0.2)
    with open("epochs", "a") as file:
        file.write(str(epoch))
    if epoch == 3 and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), 9)
    total += epoch
    state.write_text(str(total))
    print(json.dumps({"score": total}))
"""


@given(st.text())
def test_any_value_stays_one_argument_as_it_is(value):
    assert filled_in(["run", "{v}", "--v={v}"], {"v": value, "x": 1}) == ["run", value, f"--v={value}"]


def test_values_of_every_kind_and_inactive_ones():
    values = named_values({"on": True, "lr": 1e-5, "opt": {"name": "adam"}, "sizes": [1, 2]})
    arguments = ["{on}", "{lr}", "{opt.name}", "{opt}", "{sizes}", "{{lr}}", "{'a': 1}", "--m", "{m}", "-v", "--m={m}"]
    expected = ["true", "1e-05", "adam", '{"name": "adam"}', "[1, 2]", "{lr}", "{'a': 1}", "-v"]
    assert filled_in(arguments, values) == expected


def test_no_shell_reads_a_value(tmp_path):
    code = "import json, sys; json.dump(sys.argv[1:], open('arguments', 'w')); print('{\"score\": 1}', end='')"
    value = "a b; touch hacked $(touch hacked) '\"\n*"
    runner = runner_of(tmp_path, code, command=["python", "train.py", "{x}", "{fold}", "{seed}", 5])
    assert train(runner, [job(x=value)])[0].metrics == {"score": 1}
    assert json.loads((tmp_path / "arguments").read_text()) == [value, "0", "7", "5"]
    assert not (tmp_path / "hacked").exists()


def test_only_json_with_the_metric_on_standard_output_is_a_report(tmp_path):
    code = """
        import sys
        print('epoch 1 {"score": 9}', '{"score": 1, "loss": 2}', "{broken", '{"loss": 3}', "[1]", sep="\\n")
        print('{"score": 9}', file=sys.stderr)
        sys.stdout.buffer.write(b'\\xff\\r{"score": 2}\\n')
    """
    *reports, outcome = events_of(runner_of(tmp_path, code, command=["python", "train.py", "{x}"]), [job()])
    assert [each.metrics for each in reports] == [{"score": 1, "loss": 2}, {"score": 2}]
    assert outcome.metrics == {"score": 2, "loss": 2}


def test_each_job_has_its_log_whose_end_a_failure_shows_without_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "zq81hd72kw93ms")
    code = """
        import os, sys, time
        print(*range(5000), sys.argv[1], os.environ["SERVICE_TOKEN"], sep="\\n")
        time.sleep(600 * (sys.argv[1] == "hangs"))
        sys.exit(3 * (sys.argv[1] == "exits"))
    """
    runner = runner_of(tmp_path, code, command=["python", "train.py", "{x}"])
    exits, hangs, silent = train(runner, [job(0, x="exits"), job(1, x="hangs"), job(2, x="silent")], timeout=2)
    assert exits.error.endswith(
        "exits\n***\nThe command ended with exit status 3. Its log is logs/search-0-0.log in the run folder."
    )
    assert "hangs\n***\ntimed out after 2 s" in hangs.error
    assert "printed no line of JSON with a number for 'score'" in silent.error
    log = (tmp_path / "run/logs/search-1-0.log").read_text()
    assert log.startswith("$ python train.py hangs\n0\n1\n") and "4999\nhangs\n***\n" in log


def test_with_step_each_report_is_a_checkpoint(tmp_path):
    runner = runner_of(tmp_path, RESUMING, command=["python", "train.py", "{directory}", "{step}"])
    assert isinstance(train(runner, [job()])[0], Crashed)
    assert train(runner, [job(was_begun=True)])[0].metrics == {"score": 10}
    assert (tmp_path / "epochs").read_text() == "012334"


def test_a_child_in_a_session_of_its_own_is_paused_for_a_checkpoint_too(tmp_path, monkeypatch):
    script = """setsid sh -c 'echo $$ > child; echo {\\"score\\": 1}; exec sleep 1' & wait"""
    runner, states = runner_of(tmp_path, "", command=["sh", "-c", script, "{step}"]), []

    def look(*_, **__):
        child = psutil.Process(int((tmp_path / "child").read_text()))
        states.append(wait_until(lambda: child.status() == psutil.STATUS_STOPPED, 0.5))

    monkeypatch.setattr(Snapshots, "save", look)
    assert (train(runner, [job()])[0].metrics, states) == ({"score": 1}, [True])


def test_a_stop_ends_the_command_and_what_it_started(tmp_path):
    script = """(sleep 1; touch outlived) & trap 'touch asked; exit' TERM; echo '{"score": 1}'; wait"""
    (runner := runner_of(tmp_path, "", command=["sh", "-c", script])).add(job(rungs=(1,)))
    while runner.held:
        for event in runner.advance():
            if isinstance(event, StepReport):
                runner.take_verdict(event.key, goes_on=False)
    assert (type(event), (tmp_path / "asked").exists()) == (Stopped, True)
    train(runner_of(tmp_path, "", command=["sleep", "1.2"]), [job()])
    assert not (tmp_path / "outlived").exists()


def test_a_whole_search_keeps_the_winner_s_files_and_has_one_fold(tmp_path):
    script = """echo "$1" > "$2/model"; echo "{\\"score\\": $1}" """
    config = project(
        tmp_path, "", objective={"command": ["sh", "-c", script, "-", "{x}", "{directory}"]}, max_evaluations=5
    )
    drive(config, run := tmp_path / "run")
    summary = search_status(run)
    assert (summary["folds"], float((run / "winner/model").read_text())) == (1, summary["best"]["score"])


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"command": "python train.py"}, r"objective.command: .*write it in brackets"),
        ({"command": ["python", {"x": None}]}, r'objective.command.1: write "{x}" in quotes'),
        (
            {"command": ["python", "train.py", "{xx}"]},
            "{xx} is not in the space; expected x. For plain text, write {{xx}}",
        ),
        ({"command": ["pyhton", "train.py"]}, "pyhton is no program that can be run here"),
        ({"command": ["python", "trian.py"]}, "trian.py does not exist"),
        ({"command": ["python", "--api-key", "Zq81Hd72kW93msXv0Lp4"]}, "holds a credential"),
        ({"command": ["python"], "function": "train.py:train"}, "give either function"),
        ({"max_steps": 0}, "objective.max_steps: should be greater than or equal to 1"),
    ],
)
def test_bad_input_is_refused_before_any_job(tmp_path, objective, message):
    with pytest.raises(InputError, match=message):
        prepare(task_for(project(tmp_path, "", objective=objective)), "own.yaml")


def test_a_parameter_that_isnt_passed_on_is_pointed_out_and_named_files_travel(tmp_path):
    for name in ("run.sh", "other.sh"):
        (tmp_path / name).write_text("true\n")
    space = {"x": {"uniform": [0, 1]}, "w": {"simplex": ["a", "b"]}}
    task = task_for(project(tmp_path, "", space, {"command": ["sh", "run.sh", "{w.a}"]}))
    [note] = prepare(task, "own.yaml").record["notes"]
    assert "doesn't pass on {x}" in note
    assert {each.name for each in select(tmp_path, (), task.names_in_config()).files} == {"run.sh", "train.py"}
