"""Worker use and driver load on large clusters."""
