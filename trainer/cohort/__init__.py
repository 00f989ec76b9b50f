"""Many jobs trained as one stacked model. `trainer.CohortTrainer` is the way in."""
