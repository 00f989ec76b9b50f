"""Optimizers that stop jobs early, on real learning curves."""
