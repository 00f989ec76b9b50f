"""The table of a suite's cost ratios, with a row for each family, number of workers and budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from benchmarks.comparison.markdown import table
from benchmarks.comparison.results import Results, count_tasks, too_few
from benchmarks.swarm.cost_ratio import describe

HEADER = ["Family", "Workers", "Budget", "Cost ratio", "Target", "Hardest peer", "Runs short", "Each peer", "Remarks"]


@dataclass(frozen=True)
class Contest:
    title: str
    peers: Sequence[str]
    budgets: Sequence[int]
    target: float | None
    ours: str = "guided"
    measure: str = "seen"
    families: Sequence[str] = ()  # by default, all of the suite's


def ratios(results: Results, *contests: Contest) -> str:
    """Under the title of the first contest."""
    rows = [
        [family, workers, budget, *_cells(results, contest, family, workers, budget)]
        for contest in contests
        for family, workers, budget in product(results.families, results.workers, contest.budgets)
        if family in (contest.families or results.families)
    ]
    return f"{contests[0].title}\n\n{table(HEADER, rows)}"


def _cells(results: Results, contest: Contest, family: str, workers: int, budget: int) -> list[object]:
    ours = results.of_ours(contest.ours, family, workers, budget)
    planned = results.of_each(contest.peers, family, workers, budget)
    remarks = [*too_few({name: count_tasks(each) for name, each in {contest.ours: ours, **planned}.items()})]
    remarks += [f"{name}: not run this far" for name in contest.peers if name not in planned]
    peers = {name: losses[contest.measure] for name, losses in planned.items() if losses}
    column, idle = results.suite.checkpoints.index(budget), []
    if contest.measure == "finished":  # a peer with nothing to hand back would be matched at once
        idle = [name for name in peers if not planned[name]["finished_jobs"][:, column].any()]
        peers = {name: losses for name, losses in peers.items() if name not in idle}
        remarks += [f"{name}: none finished" for name in idle]
    target = contest.target or ""
    if not (ours and peers):
        return ["none finished" if idle and not peers else "not cached", target, "", "", "", "; ".join(remarks)]
    hardest = results.compare(ours[contest.measure], peers, family, budget)
    singly = [results.compare(ours[contest.measure], {name: each}, family, budget) for name, each in peers.items()]
    each_peer = ", ".join(f"{each.peer} {'' if each.reached else '≥ '}{each.ratio:.2f}" for each in singly)
    short = f"{hardest.runs_short} of {hardest.runs}"
    return [describe(hardest), target, hardest.peer, short, each_peer, "; ".join(remarks)]
