"""Feature extraction on Ray."""

from flocktune.orchestrator.extraction.api import extract_features

__all__ = ["extract_features"]
