"""flocktune against the stock assembly, through their commands: python -m benchmarks.throughput [PART ...]

Run it on an otherwise idle machine. The parts are small, wide, sequences and driver.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.throughput.driver_cost import milliseconds_per_evaluation
from benchmarks.throughput.judge import Judge
from benchmarks.throughput.runs import run_flocktune, run_stock
from flocktune.search_spaces.space import ecmaf_spec
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.settings import DataSettings, ModelSettings

MODALITIES = ("visual", "audio", "text")
RAVDESS = Path(__file__).parents[3] / "shared/data/ravdess_table/features.parquet"
SHARES = (0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)  # of the peer's time, at which flocktune's pick is judged


def settings(table, width, seed, **search):
    data = {"table": str(table), "modalities": MODALITIES}
    papers = {"model": {"width": width}, "training": {"patience": 10}, "space": ecmaf_spec(MODALITIES)}
    return {"data": data, **papers, "seed": seed, "search": {"ensemble": 1, **search}}


def race(folder, table, width, seed=0, **budget):
    """The peer spends its budget; flocktune then searches for as long as the peer did."""
    stock = run_stock(folder / "stock", **settings(table, width, seed, **budget))
    searching = stock.folds[-1]["time"] - stock.folds[0]["time"]
    ours = run_flocktune(folder / "flocktune", **settings(table, width, seed, max_time=searching))
    for name, run in (("stock", stock), ("flocktune", ours)):
        busy = f", workers {run.busy:.1%} busy" if run.busy else ""
        print(
            f"  {name}: {len(run.folds)} trainings of {run.epochs:.1f} epochs in {run.seconds:.0f} s, "
            f"{run.rate:.2f} a second; first result after {run.folds[0]['time']:.1f} s{busy}"
        )
    ratio = ours.rate / stock.rate
    print(f"  ratio: {ratio:.1f}x in trainings, {ratio * ours.epochs / stock.epochs:.1f}x in epochs", flush=True)
    return stock, ours


def small(folder, options):
    print("Width 64, real vectors; the peer trains 500 folds")
    peer, ours = [], {share: [] for share in SHARES}
    for seed in range(options.seeds):
        stock, run = race(folder / str(seed), options.table, 64, seed, max_folds=500)
        judge = Judge(prepare_dataset(DataSettings(options.table, MODALITIES), 5, seed), ModelSettings(width=64))
        peer.append(judge(stock.picks[-1][1]))
        for share in SHARES:
            pick = run.pick_at(share * stock.seconds)
            ours[share].append(judge(pick) - peer[-1] if pick else None)
    print(f"  the peer's pick, trained again: J {' '.join(f'{each:.4f}' for each in peer)}")
    for share, gaps in ours.items():
        if None not in gaps:
            error = f" ± {stdev(gaps) / len(gaps) ** 0.5:.4f}" if len(gaps) > 1 else ""
            each = " ".join(f"{gap:+.4f}" for gap in gaps)
            print(
                f"  flocktune's at {share:.3f} of the peer's time, less the peer's: {fmean(gaps):+.4f}{error} ({each})"
            )


def wide(folder, options):
    print("Width 512, real vectors")
    race(folder, options.table, 512, max_time=options.seconds)


def sequences(folder, options):
    print("Width 512, synthetic sequences of 16 frames")
    folder.mkdir()
    write_synthetic_table(folder / "table.parquet", rows=360, features=(64, 64, 64), frames=(16, 16, 16), ragged=False)
    race(folder, folder / "table.parquet", 512, max_time=options.seconds)


def driver(folder, options):
    print("Driver CPU for an evaluation, in ms")
    for system, sizes in (("flocktune", (300, 3000)), ("stock", (300,))):
        for size, spent in milliseconds_per_evaluation(folder / system, system, sizes):
            print(f"  {system}, {size} evaluations: {sum(spent.values()):.1f} {spent}", flush=True)


def main():
    parts = {part.__name__: part for part in (small, wide, sequences, driver)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--table", type=Path, default=RAVDESS, help="a real table with visual, audio and text vectors")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=60, help="of searching, at width 512")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            parts[name]((options.keep or Path(scratch)) / name, options)


if __name__ == "__main__":
    main()
