"""What the simulated benchmarks share: the cache of traces, the command line and the tables."""
