"""Times every local command on a small synthetic input and on one ten times larger: python -m benchmarks.commands

Time is from the command to its exit. Memory is the highest sampled sum over its processes, with shared pages counted
once. Extraction from sound files is timed only where the media extra is installed.
"""

import argparse
import os
import subprocess
import tempfile
import threading
import time
import wave
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import FLOCKTUNE, descendants, write_config
from flocktune.trainer.data.synthetic import EMOTIONS, write_synthetic_table

GROWTH = 10
SMALL = {"rows": 1200, "evaluations": 100, "clips": 5000, "sound files": 50}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: int


class Bench:
    """Makes each input the first time that a command needs it."""

    def __init__(self, folder, sizes):
        self.folder, self.sizes, self._searches = folder, sizes, {}

    def run(self, *arguments):
        """With an empty cache, as on a table's first use."""
        environment = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=self.folder)}
        environment.pop("MLFLOW_TRACKING_URI", None)
        samples, ended = [0], threading.Event()
        with tempfile.TemporaryFile("w+") as errors:
            options = {"cwd": self.folder, "env": environment, "stdout": subprocess.DEVNULL, "stderr": errors}
            began = time.perf_counter()
            with subprocess.Popen([FLOCKTUNE, *map(str, arguments)], **options) as process:
                threading.Thread(target=sample_memory, args=(process, ended, samples), daemon=True).start()
            seconds = time.perf_counter() - began
            ended.set()
            if process.returncode:
                errors.seek(0)
                raise RuntimeError(f"{arguments[0]} exited {process.returncode}: {errors.read()[-600:]}")
        return Cost(seconds, max(samples) >> 20)

    def table(self, rows):
        if not (path := self.folder / f"table-{rows}.parquet").exists():
            write_synthetic_table(path, rows)
        return path

    def config(self, rows, evaluations):
        return write_config(
            self.folder,
            data={"table": str(self.table(rows))},
            model={"width": 32},
            training={"max_epochs": 5, "batch_size": 128},
            search={"max_evaluations": evaluations},
            experiment={"models": ["ecmaf", "lmf"], "ablations": ["without text"]},
        )

    def search(self, rows=None, evaluations=None):
        """The run folder, and what it cost. Each has an MLflow store of its own."""
        size = rows or self.sizes["rows"], evaluations or self.sizes["evaluations"]
        if size not in self._searches:
            run_dir = self.folder / "search-{}-{}".format(*size) / "run"
            self._searches[size] = run_dir, self.run("search", self.config(*size), "--run-dir", run_dir)
        return self._searches[size]

    def on_search(self, command, evaluations, *arguments):
        return self.run(command, self.search(evaluations=evaluations)[0], *arguments)

    def on_table(self, command, rows, *arguments):
        return self.run(command, self.search()[0], self.table(rows), *arguments)

    def experiment(self, command, rows):
        config = self.config(rows, max(2, self.sizes["evaluations"] // 10))
        return self.run(command, config, "--run-dir", self.folder / f"{command}-{rows}" / "run")

    def manifest(self, clips):
        lines = (f"c{n},s{n % 30},{EMOTIONS[n // 30 % len(EMOTIONS)]},c{n}.wav\n" for n in range(clips))
        (path := self.folder / f"clips-{clips}.csv").write_text("id,speaker,label,audio\n" + "".join(lines))
        return path

    def join(self, clips):
        values = np.random.default_rng(0).random((clips, 128), np.float32)
        np.savez(self.folder / "features.npz", id=[f"c{n}" for n in range(clips)], values=values)
        return self.run("extract", self.manifest(clips), "--features=audio=features.npz", "--out=joined.parquet")

    def extract(self, files):
        """Two seconds of noise each, to log-mel frames, which need no downloaded model."""
        for number in range(files):
            with wave.open(str(self.folder / f"c{number}.wav"), "wb") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes(np.random.default_rng(number).integers(-9000, 9000, 32_000, np.int16).tobytes())
        return self.run("extract", self.manifest(files), "--preset=ecmaf", "--modalities=audio", "--out=sound.parquet")


def sample_memory(process, ended, samples):
    pause = 0.01  # short at first, since some commands end within a tenth of a second
    while not ended.wait(pause):
        total = 0
        with suppress(psutil.Error):
            for each in (psutil.Process(process.pid), *descendants(process)):
                with suppress(psutil.Error):
                    total += each.memory_full_info().pss
        samples.append(total)
        pause = min(1.1 * pause, 1.0)


def cases(bench):
    """Each is a command, what grows, and its cost at a size. `resume` is last, because it changes the searches."""
    yield "schema", None, lambda _: bench.run("schema")
    yield "init", "rows", lambda n: bench.run("init", bench.table(n), f"--out=init-{n}.yaml")
    yield "prepare", "clips", lambda n: bench.run("prepare", "manifest", bench.manifest(n), "--out=prepared.csv")
    yield "extract --features", "clips", bench.join
    if all(map(find_spec, ("av", "librosa", "transformers"))):
        yield "extract --preset", "sound files", bench.extract
    yield "search", "rows", lambda n: bench.search(rows=n)[1]
    yield "search", "evaluations", lambda n: bench.search(evaluations=n)[1]
    yield "status", "evaluations", lambda n: bench.on_search("status", n)
    yield "export", "evaluations", lambda n: bench.on_search("export", n, f"folds-{n}.csv")
    yield "report", "evaluations", lambda n: bench.on_search("report", n)
    for command in ("predict", "evaluate", "explain"):
        yield command, "rows", lambda n, command=command: bench.on_table(command, n)
    for command in ("compare", "ablate"):
        yield command, "rows", lambda n, command=command: bench.experiment(command, n)
    more = "--set=search.max_evaluations={}"
    yield "resume, for 10 more", "evaluations", lambda n: bench.on_search("resume", n, more.format(n + 10))


def table_row(command, unit, sizes, cost_at):
    if unit is None:
        cost = cost_at(None)
        return f"| `{command}` | None | {cost.seconds:.2f} | | | {cost.megabytes:,} | |"
    small, large = cost_at(size := sizes[unit]), cost_at(GROWTH * size)
    return (
        f"| `{command}` | {size:,} {unit} | {small.seconds:.2f} | {large.seconds:.2f} | "
        f"{large.seconds / small.seconds:.1f} | {small.megabytes:,} | {large.megabytes:,} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help="only these")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    options = parser.parse_args()
    sizes = {unit: max(2, round(size * options.scale)) for unit, size in SMALL.items()}
    sizes["rows"] = max(sizes["rows"], 180)  # the fewest at which every speaker has every class
    print(f"| Command | Small input | Seconds | At {GROWTH} times | Ratio | Peak MiB | At {GROWTH} times |")
    print("|---" * 7 + "|")
    failures = []
    with tempfile.TemporaryDirectory() as folder:
        for command, unit, cost_at in cases(Bench(Path(folder), sizes)):
            if not options.commands or command.split()[0].rstrip(",") in options.commands:
                try:
                    print(table_row(command, unit, sizes, cost_at), flush=True)
                except RuntimeError as error:
                    failures.append(str(error))
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
