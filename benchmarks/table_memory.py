"""Memory of two workers training on one table, at ten times the rows, and under a cap smaller than the table.

    python -m benchmarks.table_memory [--rows N]

Linux only. "Own" is a worker's anonymous memory. "Table" is its proportional share of the mapped table's pages, so
the workers' shares add up to what the node holds. The cap is RLIMIT_DATA: it bounds all that a process allocates,
but not mapped file pages, which the kernel is free to drop when it runs short.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from flocktune.trainer.data.cache import cache_folder
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.jobs import Trained, TrainingJob
from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

MIB = 1 << 20
SPAWN = multiprocessing.get_context("spawn")


def prepare(table: Path) -> tuple[Dataset, float]:
    """The dataset, and the peak memory of preparing it."""
    dataset = prepare_dataset(DataSettings(table), folds=5, seed=0)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return dataset, int(peak.split()[1]) / 1024


def train(dataset: Dataset, together: threading.Barrier, cap: int | None) -> tuple[float, float]:
    """Trains an epoch, and returns its own memory and its share of the table while all workers are still alive."""
    if cap is not None:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    from flocktune.trainer.cohort.trainer import CohortTrainer  # torch is loaded under the cap too

    trainer = CohortTrainer(dataset, device="cpu")
    trainer.add(TrainingJob("job", ModelSettings(width=16), TrainingSettings(max_epochs=1), fold=0, seed=0))
    (result,) = trainer.advance()
    if not isinstance(result, Trained):
        raise RuntimeError(result)
    together.wait(timeout=600)
    maps = psutil.Process().memory_maps()
    together.wait(timeout=600)
    table = sum(region.pss for region in maps if region.path.startswith(str(cache_folder())))
    return sum(region.anonymous for region in maps) / MIB, table / MIB


def run_workers(dataset: Dataset, workers: int, cap: int | None = None) -> list[tuple[float, float]]:
    with SPAWN.Manager() as manager, ProcessPoolExecutor(workers, SPAWN) as pool:
        together = manager.Barrier(workers)
        return [future.result() for future in [pool.submit(train, dataset, together, cap) for _ in range(workers)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1200, help="of the smaller table; a row is 128 KiB")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=folder, OMP_NUM_THREADS="1")
        for count in (rows, 10 * rows):
            table = Path(folder, f"{count}.parquet")
            write_synthetic_table(table, count, features=(768, 512, 768), frames=(16, 16, 16), ragged=False)
            with ProcessPoolExecutor(1, SPAWN) as pool:
                dataset, peak = pool.submit(prepare, table).result()
            size = sum(modality.values.nbytes for modality in dataset.open_table())
            own, shares = zip(*run_workers(dataset, 2), strict=True)
            print(
                f"{count} rows, {size / MIB:.0f} MiB: preparing peaks at {peak:.0f} MiB; two workers own "
                f"{own[0]:.0f} and {own[1]:.0f} MiB, and hold {sum(shares):.0f} MiB of the table between them",
                flush=True,
            )
        cap = size * 2 // 3
        run_workers(dataset, 1, cap)
        print(f"The table of {size / MIB:.0f} MiB trained in a process capped at {cap / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
