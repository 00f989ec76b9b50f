"""python -m benchmarks.swarm: print the tables of docs/swarm-benchmark.md, and draw its plot."""

import argparse
import sys
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.swarm import tables
from benchmarks.swarm.lcbench import DEFAULT_FOLDER
from benchmarks.swarm.plot import plot
from benchmarks.swarm.problems import FAMILIES
from benchmarks.swarm.runs import HELD_OUT, SEEDS, log_regrets
from flocktune.search_spaces.parameters import Array

PARTS = ("quality", "failures", "overhead")
FAILURE_SEEDS = 10


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.swarm", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--lcbench", type=Path, default=DEFAULT_FOLDER, help="the lcbench folder of yahpo_data")
    parser.add_argument(
        "--first-seed", type=int, default=HELD_OUT, help="seeds from 12 up are held out: tune below that"
    )
    parser.add_argument("--plot", type=Path, default=Path("docs/images/swarm.png"))
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    if not (has_lcbench := (options.lcbench / "model.onnx").exists()):
        print(f"Skipping LCBench: there is no model.onnx in {options.lcbench}", file=sys.stderr)
    torch.set_num_threads(1)
    threadpool_limits(1)

    if "quality" in parts:
        results: dict[int, dict[str, dict[str, Array]]] = {workers: {} for workers in SEEDS}
        for workers, by_family in results.items():
            for family in [*FAMILIES, *["lcbench"] * has_lcbench]:
                print(f"{family}, {workers} workers", file=sys.stderr)
                by_family[family] = log_regrets(family, workers, options.first_seed, options.lcbench)
        for table in (tables.targets, tables.families, tables.peers, tables.width):
            print(table(results), end="\n\n", flush=True)
        plot(results[8], options.plot)
    if "failures" in parts:
        print(
            tables.failure_costs(range(options.first_seed, options.first_seed + FAILURE_SEEDS)), end="\n\n", flush=True
        )
    if "overhead" in parts:
        print(tables.overhead())


if __name__ == "__main__":
    main()
