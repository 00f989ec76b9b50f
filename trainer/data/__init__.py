"""The feature table, its checks and its splits. Nothing here imports torch."""
