"""Whether TF32 moves scores on the RAVDESS table: python -m benchmarks.gpu_precision TABLE"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.cohort_speed import FOLDS, sample_jobs, train_cohort, with_training
from benchmarks.gpu_check import PRECISIONS
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.settings import DataSettings

if __name__ == "__main__":
    dataset = prepare_dataset(DataSettings(Path(sys.argv[1]), ("visual", "audio_frames", "text")), FOLDS, seed=0)
    jobs = [replace(job, model=replace(job.model, weights=None)) for job in sample_jobs(300, width=512)]
    trainer, scores = CohortTrainer(dataset, device="cuda"), {}
    for precision in PRECISIONS:
        results = train_cohort(trainer, with_training(jobs, precision=precision, max_epochs=30))
        scores[precision] = np.array([each.metrics["score"] for each in results])
        print(f"{precision}: mean J {scores[precision].mean():.4f}")
    change = scores["tf32"] - scores["float32"]
    print(f"change: {change.mean():+.4f} ± {stats.sem(change) * stats.t.ppf(0.975, len(jobs) - 1):.4f} (95%)")
