"""Submitting to a real Ray cluster whose nodes come and go. The tests share one head, and run in this order."""

import json
import shutil
import time
from collections import Counter

import numpy as np
import pyarrow.parquet
import pytest
import requests

from benchmarks.harness import flocktune, free_port, journal, read_lines, summary_of, wait_until, write_config
from flocktune.orchestrator import Cluster
from flocktune.trainer.data.synthetic import write_synthetic_table
from tests.cluster.servers import RayCluster, end

OBJECTIVE = """
import json, os, time
from helper import OFFSET

def score(params, fold):
    place = {"node": os.environ["HOME"][-1], "gpu": os.environ["CUDA_VISIBLE_DEVICES"], "pid": os.getpid()}
    with open(params["log"], "a") as file:
        file.write(json.dumps(place | {"time": time.time(), "hidden": os.path.exists(".env")}) + "\\n")
    print("the token is", os.environ["RAY_AUTH_TOKEN"])
    os.environ["LOADED_PASS"] = f"hunter{2}-loaded"
    print("loaded", os.environ["LOADED_PASS"])
    os.system("echo the node has $NODE_PASS")
    time.sleep(0.2)
    return params["x"] + OFFSET
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with RayCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.environment["NODE_PASS"] = "hunter2-on-the-node"
        cluster.add_node(gpus=2, cpus=1)  # the built-in trainer refuses a GPU that is only logical
        wait_until(lambda: cluster.live_nodes() == 2)
        yield cluster


@pytest.fixture
def project(cluster, request):
    (folder := cluster.projects / request.node.name[:40]).mkdir(exist_ok=True)
    return folder


def own_objective(cluster, folder, log, /, **sections):
    (folder / "train.py").write_text(OBJECTIVE)
    (folder / "helper.py").write_text("OFFSET = 10")
    (folder / ".env").write_text("PASSWORD=hunter2")
    space = {"x": {"uniform": [0, 1]}, "log": str(cluster.folder / log)}
    search = {"strategy": "random", "folds": 1, "max_evaluations": 100_000}
    return write_config(folder, objective={"function": "train.py:score"}, space=space, search=search, **sections)


def joined_features(folder):
    (folder / "clips.csv").write_text("id,label\na,sad\nb,happy\n")
    np.savez(folder / "visual.npz", a=np.ones(3), b=np.zeros(3))
    return folder / "clips.csv", folder / "visual.npz"


def places(cluster, log, since=0):
    return {(call["node"], call["gpu"]) for call in read_lines(cluster.folder / log) if call["time"] > since}


def test_submit_follow_the_nodes_stop_and_resubmit(cluster, project, empty_store):
    tracking = {"uri": f"http://ann:hunter2@127.0.0.1:{free_port()}"}
    config = own_objective(cluster, project, "first", tracking=tracking)
    submitted = summary_of("submit", config, env=cluster.client)
    job, run = submitted["job"], cluster.home / "flocktune/runs" / submitted["job"]
    assert (submitted["run_dir"], "are not sent" in submitted["notes"][0]) == (f"cluster:{job}", True)
    (project / "helper.py").write_text("raise RuntimeError('this version was never sent')")

    wait_until(lambda: places(cluster, "first") == {("1", "0"), ("1", "1")})
    added = cluster.add_node(gpus=1)
    wait_until(lambda: ("2", "0") in places(cluster, "first"))
    end(added)
    killed = time.time()
    wait_until(lambda: places(cluster, "first", killed + 1) == {("1", "0"), ("1", "1")})

    running = summary_of("status", job, env=cluster.client)
    assert (running["state"], running["run_dir"], running["job"]["job"]) == ("running", str(run), job)
    assert "is still working on it" in flocktune("submit", run, env=cluster.client).stderr
    assert summary_of("stop", job, env=cluster.client)["state"] == "interrupted"
    assert journal(run, "ending")[-1]["state"] == "interrupted"

    evaluations = len(journal(run, "move")) + 6
    shutil.copy(empty_store, f"{run}.db")
    changes = ["--set", f"search.max_evaluations={evaluations}", "--set", f"tracking.uri=sqlite:///{run}.db"]
    second = summary_of("submit", submitted["run_dir"], *changes, env=cluster.client)["job"]
    log = flocktune("logs", "--follow", second, env=cluster.client).stdout
    assert "test: finished" in log
    assert all(f"{words} ***" in log for words in ("the token is", "loaded", "the node has"))
    summary = summary_of("status", submitted["run_dir"], env=cluster.client)
    assert (summary["state"], summary["folds_trained"], summary["failed_evaluations"]) == ("finished", evaluations, 0)
    assert summary["best"]["score"] > 10
    assert len({record["evaluation"] for record in journal(run, "tell")}) == evaluations
    listed = summary_of("jobs", env=cluster.client)["jobs"]
    assert [(each["job"], each["state"]) for each in listed] == [(job, "interrupted"), (second, "finished")]

    assert not any(call["hidden"] for call in read_lines(cluster.folder / "first"))
    seen_by_others = requests.get(f"{cluster.url}/api/jobs/", headers={"Authorization": f"Bearer {cluster.token}"})
    stored = [seen_by_others.content, log.encode(), *(path.read_bytes() for path in run.rglob("*.*"))]
    assert not [text for text in stored if b"hunter2" in text or cluster.token.encode() in text]


def test_two_capped_searches_share_the_gpus(cluster, project, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    client = Cluster(cluster.url)
    caps = {"whole": {"max_gpus": 1}, "halves": {"max_gpus": 1, "gpus_per_worker": 0.5}}
    jobs = [client.submit(own_objective(cluster, project, log, cluster=cap))["job"] for log, cap in caps.items()]

    def processes(log):
        return Counter(call["pid"] for call in read_lines(cluster.folder / log))

    wait_until(lambda: len(processes("halves")) > 1)
    wait_until(lambda: all(min(processes(log).values(), default=0) > 5 for log in caps))
    assert [client.stop(job)["state"] for job in jobs] == ["interrupted"] * 2
    assert [len(processes(log)) for log in caps] == [1, 2]
    assert sorted([*places(cluster, "whole"), *places(cluster, "halves")]) == [("1", "0"), ("1", "1")]


def test_a_comparison_and_an_extraction_and_a_request_that_cannot_be_met(cluster, project):
    write_synthetic_table(project / "table.parquet", rows=360, signal=2)
    config = write_config(
        project,
        data={"table": "table.parquet"},
        model={"width": 16},
        training={"max_epochs": 3},
        search={"max_evaluations": 1, "folds": 2, "finalists": 1},
        experiment={"models": ["ecmaf", "lmf"]},
        cluster={"workers": 1, "gpus_per_worker": 0},
    )
    manifest, features = joined_features(project)
    commands = [
        ["compare", config],
        [config, "--set", "cluster.gpus_per_worker=4"],
        ["extract", manifest, "--features", f"visual={features}", "--out", project / "out.parquet"],
    ]
    jobs = [summary_of("submit", *command, env=cluster.client)["job"] for command in commands]
    (project / "table.parquet").unlink()
    for job in jobs:
        flocktune("logs", "--follow", job, env=cluster.client)
    comparison, greedy, extraction = (summary_of("status", job, env=cluster.client) for job in jobs)
    assert comparison["state"] == "finished", comparison["message"]
    assert [(row["name"], 0 < row["accuracy"] <= 1) for row in comparison["rows"]] == [("ecmaf", True), ("lmf", True)]
    assert (greedy["state"], "no node has more than 2 GPUs" in greedy["message"]) == ("failed", True)
    assert (extraction["state"], pyarrow.parquet.read_table(project / "out.parquet").num_rows) == ("finished", 2)


def test_doctor_names_each_failure_and_its_remedy(cluster, project):
    config = own_objective(cluster, project, "doctor", tracking={"uri": f"http://127.0.0.1:{free_port()}"})
    result = flocktune("doctor", config, "--run-dir", "/proc/run", "--json", env=cluster.client)
    assert result.returncode == 1, result.stderr
    checks = json.loads(result.stdout)["checks"]
    failed = {("driver" in each["node"], each["check"]): each for each in checks if each["result"] == "failed"}
    assert set(failed) == {(True, "storage"), (True, "mlflow"), (False, "gpus")}
    assert "Ray offers 2, and torch" in failed[False, "gpus"]["detail"]
    assert all(each["remedy"] for each in failed.values())
    passed = Counter(each["check"] for each in checks if each["result"] == "ok")
    assert (passed["versions"], passed["objective"], passed["workers"]) == (2, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["jobs"], {"RAY_AUTH_TOKEN": ""}, "refuses clients with no token"),
        (["submit", "search.yaml"], {"RAY_AUTH_TOKEN": "b" * 64}, "refuses this token"),
        (["jobs"], {"FLOCKTUNE_ADDRESS": ""}, "name the cluster with --address"),
        (["jobs", "--address", "127.0.0.1:6379"], {}, "http://HEAD:8265"),
        (["jobs", "--address", f"http://127.0.0.1:{free_port()}"], {}, "no Ray cluster answers"),
        (["logs", "nothing"], {}, "has no job nothing"),
        (["submit", "search.yaml", "--set", "search.fold=2"], {}, "did you mean folds"),
        (["submit", "search.yaml", "--set", "objective.function=train.py:scor"], {}, "no function named scor"),
        (["submit", "compare", "search.yaml"], {}, "needs data.table"),
        (["submit", "cluster:run", "--set", "seed=1"], {}, "a resume can change only"),
        (["submit", "cluster:run", "--set", "search.max_folds=many"], {}, "search.max_folds: should be"),
    ],
    ids=range(11),
)
def test_refusals_come_before_anything_starts(cluster, project, arguments, settings, message):
    own_objective(cluster, project, "refused")
    environment = cluster.client | {"HOME": str(project)} | settings
    result = flocktune(*arguments, cwd=project, env=environment)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert not places(cluster, "refused")
