"""The study, its strategies, and the records and messages that all else is built on. No files, Ray or MLflow."""
