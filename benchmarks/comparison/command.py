"""The options that every suite's command has."""

import argparse
import sys
from pathlib import Path

from benchmarks.comparison.cache import ROOT
from benchmarks.comparison.queue import run_missing
from benchmarks.comparison.results import Results
from benchmarks.comparison.suite import Run, Suite

DEFAULT_DATA = ROOT.parent / "shared" / "data"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="holds lcbench, rbv2_xgboost and taskset")
    parser.add_argument(
        "--run", choices=["all", "peers", "ours", "none"], default="all", help="whose missing traces to compute"
    )
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks in place of those held out")
    parser.add_argument("--families", nargs="+", help="only these families")
    parser.add_argument("--workers", type=int, nargs="+", help="only these numbers of simulated workers")
    parser.add_argument("--entrants", nargs="+", help="compute only these entrants' traces")
    parser.add_argument("--up-to", type=int, metavar="BUDGET", help="compute no trace that is longer than this")
    parser.add_argument("--processes", type=int, default=1)
    return parser


def gather(options: argparse.Namespace, *suites: Suite) -> list[Results]:
    """Compute what the options ask for. The results are whatever is cached then."""
    chosen = [[run for run in suite.runs(options.tuning) if _is_shown(run, options)] for suite in suites]
    if not any(chosen):
        sys.exit("No run has those families and workers")
    due = [run for runs in chosen for run in runs if _is_due(run, options)]
    if failed := run_missing(due, options.data, options.processes):
        print(f"{failed} runs failed", file=sys.stderr)
    return [Results(suite, runs) for suite, runs in zip(suites, chosen, strict=True)]


def _is_shown(run: Run, options: argparse.Namespace) -> bool:
    return run.family in (options.families or [run.family]) and run.workers in (options.workers or [run.workers])


def _is_due(run: Run, options: argparse.Namespace) -> bool:
    return (
        options.run in ("all", "ours" if run.ours else "peers")
        and run.plan.entrant in (options.entrants or [run.plan.entrant])
        and run.plan.budget <= (options.up_to or run.plan.budget)
    )
