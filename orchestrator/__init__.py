"""Studies, the Tune searcher and whole searches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flocktune.orchestrator.budget import Budget
    from flocktune.orchestrator.config.starter import init_config
    from flocktune.orchestrator.errors import InputError
    from flocktune.orchestrator.execution.searcher import SwarmSearch
    from flocktune.orchestrator.experiments.api import resume_experiment, run_ablation, run_comparison
    from flocktune.orchestrator.experiments.evaluation import evaluate_winner
    from flocktune.orchestrator.experiments.explanation import explain_winner
    from flocktune.orchestrator.experiments.summary import experiment_status
    from flocktune.orchestrator.history import Evaluation, Job
    from flocktune.orchestrator.remote.client import Cluster
    from flocktune.orchestrator.remote.doctor import check_cluster
    from flocktune.orchestrator.report.page import write_report
    from flocktune.orchestrator.service.api import resume_search, run_search
    from flocktune.orchestrator.serving.classifier import Classifier, predict
    from flocktune.orchestrator.storage.export import export_folds
    from flocktune.orchestrator.storage.summary import search_status
    from flocktune.orchestrator.strategies.base import SwarmSettings
    from flocktune.orchestrator.study import Study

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
    "Budget": "budget",
    "Classifier": "serving.classifier",
    "Cluster": "remote.client",
    "Evaluation": "history",
    "InputError": "errors",
    "Job": "history",
    "Study": "study",
    "SwarmSearch": "execution.searcher",
    "SwarmSettings": "strategies.base",
    "check_cluster": "remote.doctor",
    "evaluate_winner": "experiments.evaluation",
    "experiment_status": "experiments.summary",
    "explain_winner": "experiments.explanation",
    "export_folds": "storage.export",
    "init_config": "config.starter",
    "predict": "serving.classifier",
    "resume_experiment": "experiments.api",
    "resume_search": "service.api",
    "run_ablation": "experiments.api",
    "run_comparison": "experiments.api",
    "run_search": "service.api",
    "search_status": "storage.summary",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
