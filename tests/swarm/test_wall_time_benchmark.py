"""What the benchmark of real trainings counts."""

from benchmarks.wall_time.__main__ import CHANCE, best_losses
from benchmarks.wall_time.cnn import STEPS


def test_only_a_job_that_has_had_its_last_step_counts_and_time_starts_at_the_first_step():
    reports = [(1, 0.1, 100.5), (STEPS, float("nan"), 101.2), (STEPS, 1.5, 101.5), (STEPS, 1.6, 102.5)]
    steps = [{"step": step, "loss": loss, "started": ended - 0.5, "ended": ended} for step, loss, ended in reports]
    assert best_losses(steps)[:3] == [CHANCE, 1.5, 1.5]
