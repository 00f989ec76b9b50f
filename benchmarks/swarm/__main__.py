"""Print the tables of docs/swarm-benchmark.md, and draw its plot.

`failures` and `overhead` have no peers and no cache, so `--run peers` and `--run none` leave them out.
"""

import sys
from pathlib import Path

from benchmarks.comparison.command import gather, make_parser
from benchmarks.comparison.queue import use_one_thread
from benchmarks.swarm import tables
from benchmarks.swarm.plot import plot
from benchmarks.swarm.problems import FAMILIES
from benchmarks.swarm.runs import HELD_OUT, SUITE

PARTS = ("quality", "failures", "overhead")
FAILURE_SEEDS = 10


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--plot", type=Path, help="where to draw the plot, as in docs/images/swarm.png")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS if options.run in ("all", "ours") else ["quality"]
    if not (options.data / "lcbench/model.onnx").exists():
        print(f"Skipping LCBench: there is no lcbench/model.onnx in {options.data}", file=sys.stderr)
        options.families = options.families or list(FAMILIES)
    use_one_thread()

    if "quality" in parts:
        [results] = gather(options, SUITE)
        for table in (tables.targets, tables.families, tables.peers, tables.width):
            print(table(results), end="\n\n", flush=True)
        if options.plot:
            plot(results, options.plot)
    if "failures" in parts:
        first = 0 if options.tuning else HELD_OUT
        print(tables.failure_costs(range(first, first + FAILURE_SEEDS)), end="\n\n", flush=True)
    if "overhead" in parts:
        print(tables.overhead())


if __name__ == "__main__":
    main()
