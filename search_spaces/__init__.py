"""Typed parameters, and the unit box in which a swarm moves."""

from flocktune.search_spaces.parameters import Choice, Integer, LogUniform, Parameter, Simplex, Uniform
from flocktune.search_spaces.space import Params, Space

__all__ = ["Choice", "Integer", "LogUniform", "Parameter", "Params", "Simplex", "Space", "Uniform"]
