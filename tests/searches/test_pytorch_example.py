"""examples/pytorch, as a user runs it."""

import runpy
from difflib import SequenceMatcher
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

from benchmarks.harness import journal, summary_of
from tests.searches.projects import mirrored

EXAMPLE = Path(__file__).parents[2] / "examples/pytorch"


def test_it_differs_from_the_plain_script_by_three_lines_and_the_call_at_its_end():
    plain, tuned = ((EXAMPLE / name).read_text().splitlines() for name in ("plain.py", "train.py"))
    changes = [each for each in SequenceMatcher(None, plain[:-4], tuned).get_opcodes() if each[0] != "equal"]
    assert sum(max(end - start, until - since) for _, start, end, since, until in changes) == 3


def test_the_winner_s_model_has_the_score_of_its_run(runs):
    limits = "--set=search.max_evaluations=8", "--set=search.finalists=1", "--set=cluster.workers=1"
    summary = summary_of("search", EXAMPLE / "search.yaml", "--run-dir", run := runs / "run", *limits)
    assert summary["stopped_evaluations"] > 0 == summary["failed_evaluations"]
    best, script = summary["best"], runpy.run_path(EXAMPLE / "train.py")
    width = best["params"]["width"]
    model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
    model.load_state_dict(torch.load(run / "winner/checkpoint.pt")["model"])
    accuracy = (model(script["HELD_OUT_X"].float() / 16).argmax(1) == script["HELD_OUT_Y"]).float().mean().item()
    own = [
        each for each in journal(run, "confirm") if each["evaluation"] == best["evaluation"] and "repeat" not in each
    ]
    searched = [each for each in journal(run, "tell") if each["evaluation"] == best["evaluation"]]
    assert accuracy == pytest.approx((own if summary["confirmation"]["fresh_seeds"] else searched)[0]["score"])

    children, client = mirrored(summary)[1], MlflowClient(summary["mlflow"]["tracking_uri"])
    for each in children.values():
        is_whole = each.data.tags["flocktune.progress"] == "complete"
        steps = len(client.get_metric_history(each.info.run_id, "curve/accuracy"))
        assert (steps in ((27,) if is_whole else (1, 3, 9)), "accuracy" in each.data.metrics) == (True, is_whole)
    attached = client.list_artifacts(children[best["evaluation"]].info.run_id, "winner")
    assert [each.path for each in attached] == ["winner/checkpoint.pt"]
    assert "Learning curves" in Path(summary["report"]).read_text()
