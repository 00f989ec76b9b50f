"""Compute the traces of every simulated suite in one queue, the cheap ones first. Run it again to go on.

Then print, for each entrant, how many traces are cached and what they cost. Each suite's own command prints its ratios.
"""

from collections import defaultdict
from statistics import fmean

from benchmarks.blackbox.runs import SUITES as BLACKBOX
from benchmarks.comparison.cache import read
from benchmarks.comparison.command import gather, make_parser
from benchmarks.comparison.markdown import table
from benchmarks.curves.runs import SUITE as CURVES
from benchmarks.swarm.runs import SUITE as SWARM

SUITES = [*BLACKBOX.values(), CURVES, SWARM]


def progress(tuning: bool) -> str:
    traces = defaultdict(list)
    for run in (run for suite in SUITES for run in suite.runs(tuning)):
        traces[run.suite.name, run.plan.entrant, run.plan.budget, run.plan.stage.name.lower()].append(read(run.key))
    rows = []
    for plan, planned in traces.items():
        seconds = [each["cpu_seconds"] for each in planned if each]
        costs = [f"{fmean(seconds):.1f}", f"{fmean(seconds) * len(planned) / 60:.1f}"] if seconds else ["", ""]
        rows.append([*plan, f"{len(seconds)} of {len(planned)}", *costs])
    return table(["Suite", "Entrant", "Budget", "Stage", "Cached", "CPU s a trace", "CPU minutes for all"], rows)


if __name__ == "__main__":
    options = make_parser(__doc__).parse_args()
    gather(options, *SUITES)
    print(progress(options.tuning))
