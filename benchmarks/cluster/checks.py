"""What must hold, judged from outside. Each function yields (claim, whether it holds, what was seen)."""

import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import requests
from botocore.exceptions import ClientError

from benchmarks.cluster.hosts import HOME
from benchmarks.cluster.observer import BUCKET

_EVALUATION = "flocktune.evaluation"


def hosts_share_nothing(client, head, workers, table):
    private = [f"{HOME}/project", str(table)]
    for host in (client, head):
        for folder in (HOME, "/tmp"):
            host.path(marker := f"{folder}/{host.name}-only").touch()
            private.append(marker)
    seen = [path for worker in workers for path in worker.run(["ls", "-d", *private]).stdout.split()]
    yield "workers see no file of the client's or the head's", not seen, seen


def strangers_are_refused(stack, observer, storage):
    ray, mlflow, s3 = (
        stack.client_environment[name] for name in ("FLOCKTUNE_ADDRESS", "MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL")
    )
    experiments = f"{mlflow}/api/2.0/mlflow/experiments/search?max_results=1"
    admin = "admin", stack.client_environment["MLFLOW_TRACKING_PASSWORD"]
    attempts = {
        "Ray refuses a client with no token": (f"{ray}/api/jobs/", {}),
        "Ray refuses a wrong token": (f"{ray}/api/jobs/", {"headers": {"Authorization": "Bearer wrong"}}),
        "MLflow refuses a client with no password": (experiments, {}),
        "MLflow refuses a wrong password": (experiments, {"auth": ("admin", "wrong")}),
        "MLflow refuses another host's name": (experiments, {"auth": admin, "headers": {"Host": "example.org"}}),
        "S3 refuses a client with no key": (f"{s3}/{BUCKET}", {}),
    }
    for claim, (url, options) in attempts.items():
        status = requests.get(url, timeout=30, **options).status_code
        yield claim, status in (401, 403), status

    result = stack.flocktune("jobs", without=["RAY_AUTH_TOKEN"], status=None)
    yield "`jobs` without the token says so", result.returncode != 0 and "token" in result.stderr, result.stderr.strip()

    try:
        answer = observer.s3.list_objects_v2(Bucket="mlflow")
    except ClientError as error:
        answer = error.response
    status = answer["ResponseMetadata"]["HTTPStatusCode"]
    yield "a client's key doesn't open MLflow's bucket", status == 403, status

    listening = subprocess.check_output(storage.on_its_network("ss", "-Hltn", "not src 127.0.0.1"), text=True)
    ports = [line.split()[3] for line in listening.splitlines()]
    yield "the storage offers S3 and no other port", ports == ["0.0.0.0:8333"], ports


def nothing_is_lost(reported, final, summary):
    """`reported` has the scores that were seen in each place before the last resume; `final` was read afresh."""
    scores = final.scores()
    lost = [job for known in reported.values() for job in known if scores.get(job) != known[job]]
    seen = " and ".join(f"{len(known)} {place}" for place, known in reported.items())
    yield "no reported fold is lost", all(reported.values()) and not lost, f"of {seen}, {len(lost)} lost"

    repeats = len(final.of("tell")) - len(scores)
    yield "no fold is repeated", not repeats, f"{len(scores)} folds, {repeats} repeats"
    whole = [record["n"] for record in final.records] == list(range(len(final.records)))
    yield "the journal has no gap", whole, f"{len(final.records)} records by {len(final.of('driver'))} drivers"
    unfinished = len(final.of("fail")) + len(final.in_flight())
    yield "every fold that was asked for has a score", not unfinished, f"{unfinished} failed or missing"
    finished = summary["state"] == "finished" and summary["folds_trained"] == len(scores) > max(
        map(len, reported.values())
    )
    yield "the resumed search finishes", finished, f"{summary['state']}, best score {summary['best']['score']:.3f}"


def fold_scores(observer, experiment):
    return {
        (int(run.data.tags[_EVALUATION]), point.step): point.value
        for run in observer.runs(experiment)
        if _EVALUATION in run.data.tags
        for point in observer.mlflow.get_metric_history(run.info.run_id, "fold_score")
    }


def mlflow_is_whole(observer, summary, journal):
    runs = observer.runs(summary["name"])
    counts = Counter(run.data.tags.get(_EVALUATION, "search") for run in runs)
    expected = Counter(["search", *map(str, range(len(journal.of("move"))))])
    seen = f"{len(expected) - 1} evaluations, {len(runs) - counts['search']} runs"
    yield "MLflow has one run for each evaluation", counts == expected, seen
    states = Counter(run.info.status for run in runs)
    yield "every MLflow run has finished", set(states) == {"FINISHED"}, dict(states)
    logged = fold_scores(observer, summary["name"])
    yield "MLflow has the journal's scores", logged == journal.scores(), f"{len(logged)} folds"

    run_id, files = summary["mlflow"]["run_id"], []
    for artifact in observer.mlflow.list_artifacts(run_id):
        files.append(observer.mlflow.download_artifacts(run_id, artifact.path).rpartition("/")[2])
    models = observer.mlflow.search_logged_models([summary["mlflow"]["experiment_id"]])
    files += [each.path for model in models for each in observer.mlflow.list_logged_model_artifacts(model.model_id)]
    yield "the search's artifacts come back through MLflow", bool(files), files


def table_came_once(transfers):
    counts = {worker: counter.count for worker, counter in transfers.items()}
    yield "the table reached each node once", set(counts.values()) == {1}, counts


def command_lines():
    lines = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            lines.append(" ".join(process.cmdline()))
    return lines


def files_of(hosts):
    for host in hosts:
        for path in (host.log, *host.disk.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    yield f"{host.name}: {path.name}", path.read_bytes()


def no_secret_shows(stack, places):
    for place, contents in places.items():
        count, found = 0, []
        for name, content in contents:
            count += 1
            text = content if isinstance(content, bytes) else str(content).encode()
            found += [f"{secret} in {name}" for secret, value in stack.secrets.items() if value.encode() in text]
        yield f"no secret is in {place}", count > 0 and not found, found or f"{count} searched"
