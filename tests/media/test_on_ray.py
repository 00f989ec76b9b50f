"""The command, as a user runs it, with real Ray workers."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import FLOCKTUNE, afresh, alive, descendants, flocktune, kill, launch, wait_until
from flocktune.cluster.connection import connect
from flocktune.orchestrator.extraction import extract_features, pool
from flocktune.trainer.extraction import Replay, clip_from_files, read_recipe
from tests.corpora.helpers import csv_rows, person, shared, touch, write_poses
from tests.media.helpers import crema, tone, write_wav

LOADED = """
import sys
from flocktune.orchestrator.cli.main import main
main(sys.argv[1:], standalone_mode=False)
print(sorted({"av", "ray", "timm", "torch", "transformers"} & set(sys.modules)))
"""


def test_from_a_corpus_to_a_table_to_one_new_clip(tmp_path):
    assert flocktune("prepare", "crema-d", shared("crema_d_clips"), "--out", tmp_path / "clips.csv").returncode == 0
    table = tmp_path / "table.parquet"
    options = ["--preset=ecmaf", "--set=fps=0.5", "--workers=1", f"--cache={tmp_path}/cache", f"--out={table}"]
    result = flocktune("extract", tmp_path / "clips.csv", *options, env=afresh())
    assert result.returncode == 0, result.stderr
    assert "visual: up to 8 frames of 768; missing in 6 (not in the manifest)" in result.stdout
    first = table.read_bytes()

    again = subprocess.run(
        [sys.executable, "-c", LOADED, "extract", tmp_path / "clips.csv", *options], capture_output=True
    )
    assert again.stdout.splitlines()[-1] == b"[]"
    assert table.read_bytes() == first

    (row,) = pq.read_table(table, filters=[("id", "=", crema().stem)]).to_pylist()
    clip = clip_from_files(crema(), crema("1001_DFA_HAP_XX.wav"), text="Don't forget a jacket")
    features = Replay(read_recipe(table)).features(clip).features
    for name in ("visual", "audio", "text"):
        np.testing.assert_allclose(features[name], row[name], atol=1e-3)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_extraction_goes_on(tmp_path, number, status):
    write_wav(tmp_path / "long.wav", tone(80))
    rows = "".join(f"{n},sad,long.wav,{n / 10},{n / 10 + 20}\n" for n in range(240))
    touch(tmp_path, "clips.csv", text=f"id,label,audio,start,end\n{rows}")
    command = ["extract", "clips.csv", "--preset=ecmaf", "--workers=1", "--cache=cache", "--out=table.parquet"]
    # A shell starts its background jobs, and so perhaps these tests, with Ctrl-C ignored.
    run = launch(FLOCKTUNE, *command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: any(tmp_path.rglob("*.npy")))
    started = descendants(run)
    try:
        run.send_signal(number)
        assert run.wait() == status
        wait_until(lambda: not alive(started), 60)
    finally:
        kill(started)
    assert not (tmp_path / "table.parquet").exists()
    kept = len(list(tmp_path.rglob("*.npy")))
    assert f"Wrote 240 clips to table.parquet ({240 - kept} computed now" in flocktune(*command, cwd=tmp_path).stdout


@pytest.fixture
def poses(tmp_path):
    for n in range(10):
        write_poses(tmp_path / f"p{n}", [[person(n, 0, 9)]])
    return touch(tmp_path, "clips.csv", text="id,label,pose\n" + "".join(f"{n},sad,p{n}\n" for n in range(10)))


def test_a_clip_that_kills_its_worker_takes_no_other_with_it(tmp_path, poses, monkeypatch):
    class Fragile(pool.ExtractionWorker):
        def extract(self, requests):
            if any(request.clip.id == "3" for request in requests):
                os._exit(1)
            return super().extract(requests)

    monkeypatch.setattr(pool, "ExtractionWorker", Fragile)
    result = extract_features(poses, tmp_path / "t.parquet", preset="branchformer", workers=1, cache=tmp_path / "cache")
    assert result.rows == 9
    assert [(row["id"], row["cause"]) for row in csv_rows(result.report)] == [("3", "its worker died")]


def test_joining_a_cluster_that_has_room_for_fewer_workers(tmp_path, poses):
    import ray

    with connect(None) as nodes:
        cluster = [f"--address={ray.get_runtime_context().gcs_address}", f"--workers={int(nodes[0]['CPU']) + 1}"]
        options = ["--preset=branchformer", f"--cache={tmp_path}/cache", f"--out={tmp_path}/t.parquet"]
        result = flocktune("extract", poses, *options, *cluster)
    assert result.returncode == 0, result.stderr
    assert pq.read_table(tmp_path / "t.parquet")["id"].to_pylist() == list("0123456789")
