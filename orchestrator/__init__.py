"""Studies, the Tune searcher and whole searches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flocktune.orchestrator.budget import Budget
    from flocktune.orchestrator.history import Evaluation, Job
    from flocktune.orchestrator.strategies.base import SwarmSettings
    from flocktune.orchestrator.study import Study

__all__ = ["Budget", "Evaluation", "Job", "Study", "SwarmSettings"]

# Loaded on first use, so that `Study` and the light commands don't pay for Ray.
_MODULES = {
    "Budget": "budget",
    "Evaluation": "history",
    "Job": "history",
    "Study": "study",
    "SwarmSettings": "strategies.base",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
