"""Using the winner: predictions, and the MLflow model."""
