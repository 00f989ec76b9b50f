"""What a search or an experiment found, computed once for the terminal, the report and MLflow."""
