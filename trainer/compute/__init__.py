"""Stacked forward and backward passes, recorded once and replayed on every batch."""
