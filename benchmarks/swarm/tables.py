"""The benchmark's results as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.comparison.markdown import table
from benchmarks.comparison.results import Results, count_tasks, too_few
from benchmarks.swarm import failures
from benchmarks.swarm.cost_ratio import Comparison, compare, describe, pool
from benchmarks.swarm.overhead import CASES, measure_overhead
from benchmarks.swarm.problems import FAMILIES
from benchmarks.swarm.runs import BUDGETS, CHECKPOINTS, ENTRANTS, LONG_BUDGET

TARGETS = {(8, 150): 0.5, (8, 500): 0.35, (8, 1500): 0.3, (32, 1500): 0.5, (128, 1500): 0.5}  # by workers and folds
FAMILY_TARGET = 1.0
PEERS = [name for name in ENTRANTS if name != "guided"]


@dataclass(frozen=True)
class _Figure:
    comparison: Comparison | None
    tasks: dict[str, int]  # by entrant, how many are cached

    def __str__(self) -> str:
        if not self.comparison:
            return "not cached" if len(self.tasks) > 1 else "not run"
        return "; ".join([describe(self.comparison), *too_few(self.tasks)])


def _figure(results: Results, family: str, workers: int, budget: int, peers: Sequence[str] = PEERS) -> _Figure:
    """A peer enters once for each of its rules of picking."""
    ours, planned = results.of_ours("guided", family, workers, budget), results.of_each(peers, family, workers, budget)
    rivals = {f"{name}/{rule}": each for name, by_rule in planned.items() for rule, each in by_rule.items()}
    comparison = results.compare(ours["best"], rivals, family, budget) if ours and rivals else None
    return _Figure(comparison, {name: count_tasks(each) for name, each in {"guided": ours, **planned}.items()})


def _by_family(results: Results, workers: int, budget: int, peers: Sequence[str] = PEERS) -> dict[str, _Figure]:
    return {family: _figure(results, family, workers, budget, peers) for family in results.families}


def _pooled(by_family: dict[str, _Figure], budget: int) -> _Figure:
    """The long runs have few seeds a family and stand only as a whole. The others need enough in every family."""
    figures, combine = list(by_family.values()), sum if budget == LONG_BUDGET else min
    comparisons = [each.comparison for each in figures if each.comparison]
    tasks = {name: combine(each.tasks[name] for each in figures) for name in figures[0].tasks}
    return _Figure(pool(comparisons) if len(comparisons) == len(figures) else None, tasks)


def targets(results: Results) -> str:
    rows = []
    for (workers, budget), target in TARGETS.items():
        by_family = _by_family(results, workers, budget)
        pooled, worst, short = _pooled(by_family, budget), "", ""
        if pooled.comparison:
            short = f"{pooled.comparison.runs_short} of {pooled.comparison.runs}"
        if pooled.comparison and budget in BUDGETS:
            name = max(by_family, key=lambda family: by_family[family].comparison.ratio)
            worst = f"{name}, {describe(by_family[name].comparison)}"
        rows.append([workers, f"{budget:,}", pooled, target, worst, short])
    header = ["Workers", "Peer's folds", "Cost ratio", "Target", f"Worst family (target {FAMILY_TARGET})", "Runs short"]
    return table(header, rows)


def families(results: Results) -> str:
    def cells(family: str, budget: int) -> list[object]:
        figure = _figure(results, family, 8, budget)
        return [figure, figure.comparison.peer if figure.comparison else ""]

    header = ["Family", *(each for budget in BUDGETS for each in (f"{budget} folds", "Hardest peer"))]
    rows = [[family, *(each for budget in BUDGETS for each in cells(family, budget))] for family in results.families]
    return table(header, rows)


def peers(results: Results) -> str:
    header = ["Peer", *(f"{budget:,} folds, {workers} workers" for workers, budget in TARGETS)]
    rows = [
        [peer, *(_pooled(_by_family(results, workers, budget, [peer]), budget) for workers, budget in TARGETS)]
        for peer in PEERS
    ]
    return table(header, rows)


def width(results: Results) -> str:
    """The guided swarm's regret by jobs in flight, on the seeds that every width has."""
    losses = {
        workers: [results.of_ours("guided", family, workers, LONG_BUDGET) for family in results.families]
        for workers in results.workers
    }
    seeds = min(count_tasks(each) for by_family in losses.values() for each in by_family)
    budgets, rows = [*BUDGETS, LONG_BUDGET], []
    for workers, by_family in losses.items():
        regrets = np.exp(np.mean([each["best"][:seeds] for each in by_family], axis=(0, 1))) if seeds else None
        rows.append([workers, *(f"{regrets[CHECKPOINTS.index(at)]:.4f}" if seeds else "not cached" for at in budgets)])
    return table(["Jobs in flight", *(f"Regret at {budget:,} folds" for budget in budgets)], rows)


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
    return table(["Jobs", *(f"Cost ratio at {each} folds (target 1.2)" for each in failures.BUDGETS)], rows)


def overhead() -> str:
    rows = []
    for case in CASES:
        cost = measure_overhead(case)
        search = [case.family, f"{case.jobs:,}", case.folds, f"{case.workers:,}", case.objectives, case.max_steps or ""]
        report = f"{cost.milliseconds_per_report:.2f}" if case.max_steps else ""
        rows.append([*search, f"{cost.milliseconds_per_fold:.1f}", report, f"{cost.restore_seconds:.2f}"])
    header = ["Family", "Folds", "Folds an evaluation", "Jobs in flight", "Objectives", "`max_steps`"]
    costs = ["CPU ms per fold (target 5)", "CPU ms per report (target 0.5)", "CPU s to restore (target 2)"]
    return table([*header, *costs], rows)
