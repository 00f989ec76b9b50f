"""`optimize`, with a closure, on a real Ray."""

import os
import subprocess
import sys
import threading

import pytest

from flocktune.cluster.connection import connect
from flocktune.orchestrator import InputError, optimize, resume_search, search_status
from flocktune.search_spaces import Choice, Uniform
from flocktune.trainer.errors import SearchError
from tests.searches.projects import mirrored

SPACE = {"x": Uniform(-1, 1), "tag": Choice(["<b>"])}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_closure_is_searched_shown_and_resumed(tmp_path, monkeypatch, capsys):
    (library := tmp_path / "src").mkdir()
    (library / "my_distance.py").write_text("def distance(a, b):\n    return abs(a - b)\n")
    monkeypatch.syspath_prepend(library)
    from my_distance import distance

    target = 0.3

    def loss(params):
        return {"loss": distance(params["x"], target), "threads": int(os.environ["OMP_NUM_THREADS"])}

    options = {"metric": "loss", "mode": "min", "run_dir": "run", "defaults": {"x": -0.5, "tag": "<b>"}}
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with connect(None, 2):
        first = optimize(loss, SPACE, max_evaluations=8, cpus_per_worker=2, workers=1, **options)
        second = optimize(loss, SPACE, max_evaluations=20, cpus_per_worker=2, workers=1, **options)
    table = second.to_pandas()
    assert (len(table), second.summary["folds_trained"], second.summary["folds"]) == (20, 20, 1)
    assert table.loc[:, "score"].is_monotonic_increasing
    assert table.loc[first.best.evaluation, "score"] == first.best.score
    assert table.loc[0, "params.x"] == -0.5
    assert second.best.score == abs(second.best.params["x"] - target) == table["score"].min()
    assert "The defaults score 0.8," in repr(second)
    assert "&lt;b&gt;" in second._repr_html_() and "<b>" not in second._repr_html_()
    assert "Going on from 8 earlier results" in capsys.readouterr().err
    assert {run.data.metrics["threads"] for run in mirrored(second.summary)[1].values()} == {2}
    with pytest.raises(InputError, match=r"given to optimize\(\).*Call that again"):
        resume_search("run", {"search.max_evaluations": 30})
    del sys.modules["my_distance"]


def test_a_failed_search_raises_with_the_cause():
    with pytest.raises(SearchError, match="ZeroDivisionError"):
        optimize(lambda params: 1 / 0, SPACE, max_evaluations=2, retries=0, workers=1)


@pytest.mark.parametrize(
    ("function", "settings", "cause"),
    [
        (lambda params, *, lock=threading.Lock(): 0, {}, "can't be sent to the workers: .*lock"),  # noqa: B008
        (lambda: 0, {}, r"must take \(params, fold\), \(params, job\) or"),
        (lambda params: 0, {"max_evaluation": 3}, "did you mean max_evaluations"),
        ("train.py:score", {}, "takes a function, got str"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, function, settings, cause):
    with pytest.raises(InputError, match=cause):
        optimize(function, SPACE, run_dir="run", **settings)
    assert not (tmp_path / "run").exists()


SCRIPT = """
import multiprocessing, pickle
import mlflow
from flocktune.orchestrator import optimize

class Model:
    def __init__(self, x):
        self.x = x

def square(model):
    return model.x**2

def train(params, job):
    mlflow.set_tracking_uri("sqlite:///./mlflow.db")
    mlflow.log_param("mine", 1)
    (job.directory / "model").write_bytes(pickle.dumps(model := Model(params["x"])))
    with multiprocessing.Pool(1) as pool:
        job.report(pool.apply(square, [model]))

result = optimize(train, {"x": {"uniform": [0, 1]}}, run_dir="run", max_evaluations=3, max_steps=1, workers=1)
assert square(pickle.load(open(result.best.directory + "/model", "rb"))) == result.best.score
"""


def test_a_script_s_own_classes_can_be_saved_and_given_to_children(runs):
    (runs / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=runs, check=True)
    children = mirrored(search_status(runs / "run"))[1]
    assert ([each.data.params["mine"] for each in children.values()], (runs / "mlruns").exists()) == (["1"] * 3, False)
