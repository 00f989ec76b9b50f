"""MLflow as a copy of what the folders hold. Start at mirror.py."""
