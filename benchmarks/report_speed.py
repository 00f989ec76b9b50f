"""Times `flocktune report` on random searches of a synthetic objective, and on any run folders named."""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import FLOCKTUNE
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.search_spaces.space import ecmaf_spec


def synthetic_search(path, evaluations):
    search = {"strategy": "random", "folds": 1, "max_evaluations": evaluations}
    unused = {"function": "operator:add"}
    config = Config.from_stored({"name": "speed", "objective": unused, "space": ecmaf_spec("abc"), "search": search})
    folder, rng = RunFolder(path), random.Random(0)
    folder.create(config.stored())
    recorder = Recorder(folder, folder.read()[0])
    recorder.append(prepared := prepare(task_for(config), "").record)
    study = build_study(config, prepared, on_record=recorder.append)
    while job := study.ask():
        study.tell(job, rng.gauss(job.params["weights"]["a"] - job.params["dropout"], 0.05))
    recorder.commit()
    recorder.close()
    folder.unlock()
    return path


def seconds_for(run):
    started = time.perf_counter()
    subprocess.run([FLOCKTUNE, "report", run], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--evaluations", nargs="*", type=int, default=[300, 3000, 30_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        made = [synthetic_search(Path(scratch, f"{count} evaluations"), count) for count in options.evaluations]
        for run in options.runs + made:
            seconds = median(seconds_for(run) for _ in range(3))
            print(f"{run.name}: {seconds:.1f} s, {(run / 'report.html').stat().st_size / 1000:.0f} kB")
