"""The epochs that `guided` needs for a peer's quality, as a share of that peer's: python -m benchmarks.curves DATA

DATA holds `taskset/curves.npz`, and YAHPO Gym's `lcbench`. Everything is simulated: no model is trained.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.curves.runs import BUDGETS, CHECKPOINTS, OURS, PEERS, cases, trace
from benchmarks.curves.tasks import TASKS
from benchmarks.swarm.cost_ratio import compare, describe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 32])
    parser.add_argument("--tuning", action="store_true", help="use the tasks that the strategy was tuned on")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for workers in options.workers:
        for family in TASKS:
            runs = cases(family, held_out=not options.tuning)
            losses = {
                name: np.array([trace(options.data, name, family, workers, *each) for each in runs])
                for name in OURS | PEERS
            }
            for name in OURS:
                peers = {peer: losses[peer] for peer in PEERS}
                found = (compare(CHECKPOINTS, losses[name], peers, budget, rng) for budget in BUDGETS)
                cells = [family, str(workers), name, *(f"{describe(each)} {each.peer}" for each in found)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
