"""Each refusal in docs/limits.md, by the real command, with its memory and CPU time capped."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import FLOCKTUNE
from flocktune.trainer.corpora import Clip
from flocktune.trainer.corpora.clip import FaultError
from flocktune.trainer.extraction.pose import pose_files
from tests.onboarding.helpers import run_capped

DATA = "data: {table: x}\n"


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        before = set(tmp_path.iterdir())
        result = run_capped(FLOCKTUNE, *arguments)
        assert result.returncode == 2, result.stderr[-2000:]
        assert len(result.stderr) < 1000
        assert set(tmp_path.iterdir()) == before
        return result.stderr

    return run


def sparse_file(name, size):
    with Path(name).open("wb") as file:
        file.truncate(size)


def eightfold(first, form):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {form % (f'*a{n}, ' * 8)}\n" for n in range(7))


CONFIGS = {
    "at most 256 KiB": None,
    "nested more than 16 deep": "a: " + "[" * 200_000,
    "more than 50,000 values": eightfold("{x: 1}", "{<<: [%s]}"),
    "4,000,000 characters": f"{DATA}name: &a {'x' * 200_000}\nsearch: {{points: [{'*a,' * 10_000}]}}",
    "101 dimensions to search; the limit is 100": DATA
    + f"space: {json.dumps({f'p{n}': {'uniform': [0, 1]} for n in range(101)})}",
    "257 options; the limit is 256": DATA + f"space: {{a: {{choice: {list(range(257))}}}}}",
    "the limit is 281474976710656": DATA + f"space: {{a: {{integer: [0, {10**30}]}}}}",
    "bounds must be finite numbers": DATA + f"space: {{a: {{uniform: [0, {10**400}]}}}}",
    "from 2 to 4096": DATA + "search: {particles: 1000000000}",
    "search.folds: should be less than or equal to 100": DATA + "search: {folds: 1000000000}",
    "from 1 to 8192": DATA + "model: {width: 1000000000}",
}


@pytest.mark.parametrize(("message", "content"), CONFIGS.items(), ids=list(CONFIGS))
def test_a_config_beyond_a_limit(refusal, message, content):
    if content:
        Path("big.yaml").write_text(content)
    else:
        sparse_file("big.yaml", 8 << 30)
    assert message in refusal("search", "big.yaml")


def lists(values, rows):
    return pa.FixedSizeListArray.from_arrays(values, len(values) // rows)


def zeros(count):
    return np.zeros(count, np.float32)


def table(rows=8, **columns):
    return pa.table({"label": np.arange(rows) % 2, "x": lists(zeros(rows), rows), **columns})


TABLES = {
    "the most is 10,000,000": lambda: pa.table({"label": pa.nulls(10_000_001)}),
    "17 modalities; the most is 16": lambda: table(**{f"m{n}": lists(zeros(8), 8) for n in range(16)}),
    "from 2 to 1000 classes, but holds 100000": lambda: table(100_000, label=np.arange(100_000)),
    "a vector of 65537 values; the most is 65536": lambda: table(x=lists(zeros(8 * 65_537), 8)),
    "rows of 2,000,000 values; the most is 65,536": lambda: table(x=lists(zeros(16_000_000), 8)),
    "4097 frames; the most is 4096": lambda: table(x=lists(lists(zeros(8 * 4097), 8 * 4097), 8)),
}


@pytest.mark.parametrize(("message", "make"), TABLES.items(), ids=list(TABLES))
def test_a_table_beyond_a_limit(refusal, message, make):
    pq.write_table(make(), "big.parquet")
    assert message in refusal("init", "big.parquet")


MANIFESTS = {
    "more than 2,000,000 rows": ("a.csv", lambda: "id,label\n" + "a,b\n" * 2_000_001),
    "more than 100,000 columns": ("a.csv", lambda: "id,label" + ",x" * 100_000),
    "more than 500,000,000 cells": ("a.csv", lambda: "id,label" + ",x" * 9000 + "\na,b" * 60_000),
    "line 2: has more than 4,194,304 characters": ("a.csv", lambda: "id,label\n" + "," * 5_000_000),
    "field larger than field limit (131072)": ("a.csv", lambda: "id,label\na," + "b" * 200_000),
    "line 1: nested too deep": ("a.jsonl", lambda: "[" * 1_000_000),
    "line 1: has more than 67,108,864 characters": ("a.jsonl", 600 << 20),
    "is over 4 GiB": ("a.csv", 5 << 30),
}


@pytest.mark.parametrize(("message", "file"), MANIFESTS.items(), ids=list(MANIFESTS))
def test_a_manifest_beyond_a_limit(refusal, message, file):
    name, content = file
    if callable(content):
        Path(name).write_text(content())
    else:
        sparse_file(name, content)
    assert message in refusal("prepare", "manifest", name, "--out", "clips.csv")


def test_joined_features_beyond_a_limit(refusal):
    Path("clips.csv").write_text("id,label\na,sad\n")
    np.savez("wide.npz", a=zeros(32_769))
    assert "of 32768 at most" in refusal("extract", "clips.csv", "--features=x=wide.npz", "--out=a.parquet")
    np.savez("huge.npz", id=["a"])
    with zipfile.ZipFile("huge.npz", "a") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 17 << 30  # the archive's directory is what the check reads
    assert "over 16 GiB" in refusal("extract", "clips.csv", "--features=x=huge.npz", "--out=a.parquet")


def test_a_pose_beyond_the_limit_is_not_read(tmp_path):
    for frame in range(18_001):
        (tmp_path / f"a_{frame:012d}_keypoints.json").touch()
    with pytest.raises(FaultError, match="the most is 18000"):
        pose_files(Clip(pose=tmp_path))
