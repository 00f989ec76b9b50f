"""Studies, the Tune searcher and whole searches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flocktune.trainer.errors import InputError

if TYPE_CHECKING:
    from flocktune.orchestrator.analysis.experiment_summary import experiment_status as experiment_status
    from flocktune.orchestrator.analysis.summary import search_status as search_status
    from flocktune.orchestrator.core.budget import Budget as Budget
    from flocktune.orchestrator.core.history import Evaluation as Evaluation
    from flocktune.orchestrator.core.history import Job as Job
    from flocktune.orchestrator.core.strategies.base import SwarmSettings as SwarmSettings
    from flocktune.orchestrator.core.study import Study as Study
    from flocktune.orchestrator.execution.optuna_sampler import SwarmSampler as SwarmSampler
    from flocktune.orchestrator.execution.searcher import SwarmSearch as SwarmSearch
    from flocktune.orchestrator.notebook import optimize as optimize
    from flocktune.orchestrator.own_code.job import JobStopped as JobStopped
    from flocktune.orchestrator.own_code.job import RunningJob as RunningJob
    from flocktune.orchestrator.remote.client import Cluster as Cluster
    from flocktune.orchestrator.remote.doctor import check_cluster as check_cluster
    from flocktune.orchestrator.report.export import export_folds as export_folds
    from flocktune.orchestrator.report.page import write_report as write_report
    from flocktune.orchestrator.service.api import resume_experiment as resume_experiment
    from flocktune.orchestrator.service.api import resume_search as resume_search
    from flocktune.orchestrator.service.api import run_ablation as run_ablation
    from flocktune.orchestrator.service.api import run_comparison as run_comparison
    from flocktune.orchestrator.service.api import run_search as run_search
    from flocktune.orchestrator.service.evaluation import evaluate_winner as evaluate_winner
    from flocktune.orchestrator.service.starter import init_config as init_config
    from flocktune.orchestrator.serving.classifier import Classifier as Classifier
    from flocktune.orchestrator.serving.classifier import predict as predict
    from flocktune.orchestrator.serving.explanation import explain_winner as explain_winner

# Loaded on first use, so that `Study` and the light commands don't pay for Ray.
_EXPORTS = {
    "analysis.experiment_summary": ["experiment_status"],
    "analysis.summary": ["search_status"],
    "core.history": ["Evaluation", "Job"],
    "core.strategies.base": ["SwarmSettings"],
    "core.budget": ["Budget"],
    "core.study": ["Study"],
    "execution.optuna_sampler": ["SwarmSampler"],
    "execution.searcher": ["SwarmSearch"],
    "notebook": ["optimize"],
    "own_code.job": ["JobStopped", "RunningJob"],
    "remote.client": ["Cluster"],
    "remote.doctor": ["check_cluster"],
    "report.export": ["export_folds"],
    "report.page": ["write_report"],
    "service.api": ["resume_experiment", "resume_search", "run_ablation", "run_comparison", "run_search"],
    "service.starter": ["init_config"],
    "service.evaluation": ["evaluate_winner"],
    "serving.classifier": ["Classifier", "predict"],
    "serving.explanation": ["explain_winner"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["InputError"]
__all__ += [name for name in _MODULES if name != "SwarmSampler"]  # it needs Optuna, which is an extra


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
