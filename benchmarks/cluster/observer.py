"""Reads the stack's S3 and MLflow with their own clients, and none of flocktune's readers."""

import json
import os
import re

import boto3
import requests
from mlflow import MlflowClient

from benchmarks.harness import mlflow_runs

BUCKET = "flocktune"


class Observer:
    def __init__(self, stack):
        os.environ.update(stack.client_environment)
        self.tracking_uri = stack.client_environment["MLFLOW_TRACKING_URI"]
        self.mlflow, self.s3 = MlflowClient(self.tracking_uri), boto3.client("s3")
        self.artifacts_s3 = boto3.client(
            "s3",
            aws_access_key_id=stack.secrets["STACK_ARTIFACTS_KEY_ID"],
            aws_secret_access_key=stack.secrets["STACK_ARTIFACTS_SECRET_KEY"],
        )

    def every_object(self):
        return dict(_objects(self.s3, BUCKET)) | dict(_objects(self.artifacts_s3, "mlflow"))

    def has_ended(self, job):
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        answer = requests.get(f"{os.environ['FLOCKTUNE_ADDRESS']}/api/jobs/{job}", headers=token, timeout=60)
        return answer.json()["status"] not in ("PENDING", "RUNNING")

    def runs(self, experiment):
        return mlflow_runs(self.tracking_uri, experiment)

    def every_run(self):
        return [run for experiment in self.mlflow.search_experiments() for run in self.runs(experiment.name)]


class Journal:
    """Follows a journal on S3, and keeps each record as it first saw it."""

    def __init__(self, observer, run_dir):
        self._s3, self._prefix = observer.s3, f"{run_dir.removeprefix(f's3://{BUCKET}/')}/journal/"
        self._last, self.records = f"{self._prefix}000000.jsonl", []

    def refresh(self):
        for key, content in _objects(self._s3, BUCKET, Prefix=self._prefix, Delimiter="/", StartAfter=self._last):
            if re.search(r"/\d{6}\.jsonl$", key):
                self._last = key
                self.records += [json.loads(line)["record"] for line in content.splitlines()]
        return self

    def of(self, *kinds):
        return [record for record in self.records if record["kind"] in kinds]

    def scores(self):
        return {(record["evaluation"], record["fold"]): record["score"] for record in self.of("tell")}

    def in_flight(self):
        asked = {(number, record["fold"]) for number, record in enumerate(self.of("move"))}
        asked |= {(record["evaluation"], record["fold"]) for record in self.of("ask")}
        return asked - {(record["evaluation"], record["fold"]) for record in self.of("tell", "fail")}


def _objects(s3, bucket, **query):
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, **query):
        for each in page.get("Contents", ()):
            yield each["Key"], s3.get_object(Bucket=bucket, Key=each["Key"])["Body"].read()
