"""Measurements of the models: their accuracy on real spectrograms, and their speed against plain loops."""
