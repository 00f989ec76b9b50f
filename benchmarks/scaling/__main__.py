"""How far one driver goes: its real study, dispatcher and journal, with simulated GPUs on a simulated clock.

python -m benchmarks.scaling [--gpus 8 64 256] [--costs REPORT_MS TRIAL_MS]

What Tune costs the driver is first measured with real workers, unless --costs gives it.
"""

import argparse

from benchmarks.scaling.simulation import STORES, WORKLOADS, simulate
from benchmarks.scaling.tune_costs import measure_tune

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpus", type=int, nargs="+", default=[8, 64, 256])
parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
parser.add_argument("--real-workers", type=int, default=64)
parser.add_argument("--costs", type=float, nargs=2)
options = parser.parse_args()

costs = [each / 1000 for each in options.costs] if options.costs else measure_tune(options.real_workers)
print(f"Tune: {costs[0] * 1000:.1f} ms a report, {costs[1] * 1000:.1f} ms more for a trial", flush=True)
print("Simulated:\nworkload   store  GPUs   folds  busy  use while jobs last  use overall  driver load  folds/s")
for workload in options.workloads:
    for store in options.stores:
        for gpus in options.gpus:
            run = simulate(WORKLOADS[workload], gpus, *costs, STORES[store])
            print(
                f"{workload:<11}{store:<6}{gpus:>5}{run.folds:>8}{run.busy:>6.0%}{run.use:>21.0%}"
                f"{run.overall_use:>13.0%}{run.driver_load:>13.0%}{run.folds_per_second:>9.1f}",
                flush=True,
            )
