"""The benchmark's results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from zlib import crc32

import numpy as np

from benchmarks.swarm import failures
from benchmarks.swarm.cost_ratio import Comparison, compare, describe, pool
from benchmarks.swarm.overhead import measure_overhead
from benchmarks.swarm.problems import FAMILIES
from benchmarks.swarm.runs import BUDGETS, CHECKPOINTS, ENTRANTS
from flocktune.search_spaces.parameters import Array

Results = Mapping[int, Mapping[str, Mapping[str, Array]]]  # log regrets, by workers, family and method

GUIDED = "guided/best"
TARGETS = {(8, 150): 0.4, (8, 500): 0.3, (8, 1500): 0.3, (32, 1500): 0.5, (128, 1500): 0.5}  # by workers and folds
FAMILY_TARGET = 0.8
PEERS = [name for name in ENTRANTS if name != "guided"]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def _by_family(results: Results, workers: int, budget: int, peers: Sequence[str] = PEERS) -> dict[str, Comparison]:
    found = {}
    for family, methods in results[workers].items():
        rivals = {name: losses for name, losses in methods.items() if name.split("/")[0] in peers}
        rng = np.random.default_rng(crc32(family.encode()))
        found[family] = compare(CHECKPOINTS, methods[GUIDED], rivals, budget, rng)
    return found


def targets(results: Results) -> str:
    rows = []
    for (workers, budget), target in TARGETS.items():
        families = _by_family(results, workers, budget)
        pooled, worst = pool(list(families.values())), max(families, key=lambda family: families[family].ratio)
        short = f"{pooled.runs_short} of {pooled.runs}"
        rows.append([workers, f"{budget:,}", describe(pooled), target, f"{worst}, {describe(families[worst])}", short])
    header = ["Workers", "Peer's folds", "Cost ratio", "Target", f"Worst family (target {FAMILY_TARGET})", "Runs short"]
    return _table(header, rows)


def families(results: Results) -> str:
    columns = [_by_family(results, 8, budget) for budget in BUDGETS]
    rows = [[name, *(f"{describe(each[name])} {each[name].peer}" for each in columns)] for name in results[8]]
    return _table(["Family", *(f"{budget:,} folds" for budget in BUDGETS)], rows)


def peers(results: Results) -> str:
    def cell(peer: str, workers: int, budget: int) -> str:
        if budget > ENTRANTS[peer].max_folds or workers > ENTRANTS[peer].max_workers:
            return "not run"
        return describe(pool(list(_by_family(results, workers, budget, [peer]).values())))

    header = ["Peer", *(f"{budget:,} folds, {workers} workers" for workers, budget in TARGETS)]
    return _table(header, [[peer, *(cell(peer, *setting) for setting in TARGETS)] for peer in PEERS])


def width(results: Results) -> str:
    """The guided swarm's regret by jobs in flight, on the seeds that every width has."""
    seeds = min(len(methods[GUIDED]) for by_family in results.values() for methods in by_family.values())
    rows = []
    for workers, by_family in results.items():
        regrets = np.exp(np.mean([methods[GUIDED][:seeds] for methods in by_family.values()], axis=(0, 1)))
        rows.append([workers, *(f"{regrets[CHECKPOINTS.index(budget)]:.4f}" for budget in BUDGETS)])
    return _table(["Jobs in flight", *(f"Regret at {budget:,} folds" for budget in BUDGETS)], rows)


def failure_costs(seeds: range) -> str:
    runs = {
        name: np.vstack([failures.log_regrets(fault, family, seeds) for family in FAMILIES])
        for name, fault in failures.FAULTS.items()
    }
    clean, rows = {"none": runs.pop("none")}, []
    for name, losses in runs.items():
        ratios = (
            compare(failures.CHECKPOINTS, losses, clean, each, np.random.default_rng(0)) for each in failures.BUDGETS
        )
        rows.append([name, *map(describe, ratios)])
    return _table(["Jobs", *(f"Cost ratio at {each} folds (target 1.2)" for each in failures.BUDGETS)], rows)


def overhead() -> str:
    rows = []
    for family, folds, workers in [("smooth", 300, 8), ("20-d", 300, 8), ("20-d", 15_000, 2048)]:
        cost = measure_overhead(family, folds, workers)
        rows.append(
            [family, f"{folds:,}", f"{workers:,}", f"{cost.milliseconds_per_fold:.1f}", f"{cost.restore_seconds:.2f}"]
        )
    return _table(
        ["Family", "Folds", "Jobs in flight", "CPU ms per fold (target 5)", "CPU s to restore (target 2)"], rows
    )
