"""Callbacks that report a training library's evaluations to a job. Each module needs its library."""
