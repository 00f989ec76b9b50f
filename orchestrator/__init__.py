"""Studies, the Tune searcher and whole searches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flocktune.trainer.errors import InputError

if TYPE_CHECKING:
    from flocktune.orchestrator.analysis.experiment_summary import experiment_status
    from flocktune.orchestrator.analysis.summary import search_status
    from flocktune.orchestrator.config.starter import init_config
    from flocktune.orchestrator.core.history import Evaluation, Job
    from flocktune.orchestrator.core.strategies.base import SwarmSettings
    from flocktune.orchestrator.core.study import Budget, Study
    from flocktune.orchestrator.execution.searcher import SwarmSearch
    from flocktune.orchestrator.remote.client import Cluster
    from flocktune.orchestrator.remote.doctor import check_cluster
    from flocktune.orchestrator.report.export import export_folds
    from flocktune.orchestrator.report.page import write_report
    from flocktune.orchestrator.service.api import (
        resume_experiment,
        resume_search,
        run_ablation,
        run_comparison,
        run_search,
    )
    from flocktune.orchestrator.service.evaluation import evaluate_winner
    from flocktune.orchestrator.serving.classifier import Classifier, predict
    from flocktune.orchestrator.serving.explanation import explain_winner

__all__ = [
    "Budget",
    "Classifier",
    "Cluster",
    "Evaluation",
    "InputError",
    "Job",
    "Study",
    "SwarmSearch",
    "SwarmSettings",
    "check_cluster",
    "evaluate_winner",
    "experiment_status",
    "explain_winner",
    "export_folds",
    "init_config",
    "predict",
    "resume_experiment",
    "resume_search",
    "run_ablation",
    "run_comparison",
    "run_search",
    "search_status",
    "write_report",
]

# Loaded on first use, so that `Study` and the light commands don't pay for Ray.
_MODULES = {
    "Budget": "core.study",
    "Classifier": "serving.classifier",
    "Cluster": "remote.client",
    "Evaluation": "core.history",
    "Job": "core.history",
    "Study": "core.study",
    "SwarmSearch": "execution.searcher",
    "SwarmSettings": "core.strategies.base",
    "check_cluster": "remote.doctor",
    "evaluate_winner": "service.evaluation",
    "experiment_status": "analysis.experiment_summary",
    "explain_winner": "serving.explanation",
    "export_folds": "report.export",
    "init_config": "config.starter",
    "predict": "serving.classifier",
    "resume_experiment": "service.api",
    "resume_search": "service.api",
    "run_ablation": "service.api",
    "run_comparison": "service.api",
    "run_search": "service.api",
    "search_status": "analysis.summary",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
