"""Early stopping on real trainings, in wall time."""
