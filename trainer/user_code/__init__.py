"""Finds, imports and keeps the code that a user names: a function, or a model."""
