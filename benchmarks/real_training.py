"""The guided swarm against its best peers, with real trainings: python -m benchmarks.real_training [TASK ...]

Eight jobs are in flight on a simulated clock, on which a job lasts as many ticks as it trained epochs. Each pick is
judged by training it again on all folds with fresh seeds. Finished runs are kept in .cache/real-training.
"""

import argparse
import csv
import json
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.swarm.cost_ratio import compare, describe
from benchmarks.swarm.methods import Setup
from benchmarks.swarm.runs import ENTRANTS
from benchmarks.swarm.simulation import simulate
from benchmarks.throughput.judge import Judge
from flocktune.search_spaces.space import ecmaf_spec, space_from_spec
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache/real-training"
METHODS = ("guided", "cma-es-1-fold", "gp-halving", "tpe-wilcoxon")
CHECKPOINTS = (20, 35, 50, 75, 110, 150)
SEEDS, FOLDS, WORKERS = range(5), 5, 8
MODEL = ModelSettings(width=32)
TRAINING = {
    "ravdess": TrainingSettings(max_epochs=40, patience=5),
    "crema-d": TrainingSettings(max_epochs=25, patience=5, batch_size=128),
}


@cache
def judge_of(task, data):
    settings = DataSettings(data / "ravdess_table/features.parquet", ("visual", "audio", "text"))
    if task == "crema-d":
        settings = DataSettings(pooled_spectrograms(data / "crema_d_logmel"))
    dataset = prepare_dataset(settings, FOLDS, seed=0)
    return Judge(dataset, MODEL, FOLDS, seeds=2, training=TRAINING[task]), dataset.modalities


def pooled_spectrograms(folder):
    """The mean, deviation and maximum of each band over time stand as three modalities."""
    spectrograms = np.load(folder / "logmel.npz")["logmel"] / 25 - 4
    with (folder / "samples.csv").open() as file:
        fields = [row["id"].split("_") for row in csv.DictReader(file)]
    columns = {"speaker": [each[0] for each in fields], "label": [each[2] for each in fields]}
    columns |= {pool.__name__: list(pool(spectrograms, axis=2)) for pool in (np.mean, np.std, np.max)}
    CACHE.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), CACHE / "crema-d.parquet")
    return CACHE / "crema-d.parquet"


def qualities(task, data, method, seed):
    """By rule of picking, the pick's J at each checkpoint."""
    path = CACHE / f"{task}-{method}-{seed}.json"
    if not path.exists():
        judge, modalities = judge_of(task, data)

        def train(job):
            [metrics] = judge.train(job.params, [(job.fold, job.seed)])
            return metrics["score"], metrics["epochs"]

        setup = Setup(space_from_spec(ecmaf_spec(modalities)), FOLDS, seed, WORKERS)
        picks = simulate(ENTRANTS[method].make(setup), train, WORKERS, CHECKPOINTS)
        CACHE.mkdir(parents=True, exist_ok=True)
        # A method with no pick yet leaves its user with the untuned defaults.
        path.write_text(json.dumps({rule: [judge(pick or {}) for pick in picks[rule]] for rule in picks}))
    return json.loads(path.read_text())


def report(task, data, panel):
    curves = {}
    for method in METHODS:
        runs = [qualities(task, data, method, seed) for seed in SEEDS]
        # Each method gets the rule of picking that ends best for it.
        by_rule = [np.array([run[rule] for run in runs]) for rule in runs[0]]
        curves[method] = curve = max(by_rule, key=lambda each: each[:, -1].mean())
        mean, margin = curve.mean(axis=0), stats.sem(curve) * stats.t.ppf(0.975, len(SEEDS) - 1)
        panel.plot(CHECKPOINTS, mean, marker="o", label=method)
        panel.fill_between(CHECKPOINTS, mean - margin, mean + margin, alpha=0.15)
        print(
            f"{task}, {method}: "
            + "  ".join(f"{at}: {m:.4f} ± {e:.4f}" for at, m, e in zip(CHECKPOINTS, mean, margin, strict=True))
        )
    panel.set(title=task, xlabel="Folds trained", ylabel="J of the pick, trained again (95% interval)")
    panel.legend(loc="lower right")
    ours = curves.pop("guided")
    for name, peer in curves.items():
        result = compare(CHECKPOINTS, -ours, {name: -peer}, CHECKPOINTS[-1], np.random.default_rng(0))
        never = int(np.sum(ours.max(axis=1) < peer[:, -1].mean()))
        print(
            f"{task}: {describe(result)} of {name}'s folds; {never} of {len(ours)} runs never reach its mean",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TRAINING))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    options = parser.parse_args()
    figure = Figure(figsize=(5 * len(options.tasks), 4), layout="constrained")
    for name, axes in zip(options.tasks, figure.subplots(1, len(options.tasks), squeeze=False)[0], strict=True):
        report(name, options.data, axes)
    figure.savefig(ROOT / "docs/images/real-training.png", dpi=100)
