"""Every name that the docs of 0.2.0 gave, or that its packages exported, can still be imported from there."""

from importlib import import_module

import pytest

RELEASED = {
    "cluster.connection": "connect",
    "orchestrator": """
        Budget Classifier Cluster Evaluation InputError Job Study SwarmSearch SwarmSettings check_cluster
        evaluate_winner experiment_status explain_winner export_folds init_config predict resume_experiment
        resume_search run_ablation run_comparison run_search search_status write_report""",
    "orchestrator.config.json_schema": "",
    "orchestrator.extraction": "extract_features",
    "orchestrator.serving.served": "ServedWinner",  # stored MLflow models import it
    "search_spaces": "Choice Integer LogUniform Parameter Params Simplex Space Uniform",
    "trainer.cohort.trainer": "CohortTrainer",
    "trainer.corpora": "Clip prepare_manifest read_manifest write_manifest",
    "trainer.data.dataset": "prepare_dataset",
    "trainer.data.synthetic": "",
    "trainer.explain": "attention_maps contributions permutation_importance probabilities",
    "trainer.extraction": "PRESETS ClipFeatures Recipe Replay build_recipe clip_from_files read_recipe",
    "trainer.jobs": "Checkpoint Failed Trained TrainingJob",
    "trainer.saved_model": "SavedModel",
    "trainer.settings": "DataSettings ModelSettings TrainingSettings",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_module_keeps_its_names(path):
    module = import_module(f"flocktune.{path}")
    assert [name for name in RELEASED[path].split() if not hasattr(module, name)] == []
