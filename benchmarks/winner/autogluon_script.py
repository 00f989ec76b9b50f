"""Runs in AutoGluon's own environment, without flocktune: python autogluon_script.py FOLDER"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

# A network, two LightGBMs, two forests and a linear model, with AutoGluon's own settings and weighted ensemble.
MODELS = {"NN_TORCH": {}, "GBM": [{}, {"extra_trees": True}], "RF": {}, "XT": {}, "LR": {}}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    given, started = np.load(folder / "given.npz"), time.process_time()
    train, test = (pd.DataFrame(given[name]).add_prefix("x") for name in ("train", "test"))
    predictor = TabularPredictor("label", eval_metric="accuracy", groups="fold", path=folder / "models", verbosity=1)
    predictor.fit(
        train.assign(label=given["labels"], fold=given["folds"]),
        hyperparameters=MODELS,
        num_cpus=1,
        num_gpus=0,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )
    assert len(predictor.model_names()) == 7, predictor.model_names()
    probabilities = predictor.predict_proba(test).sort_index(axis=1).to_numpy()
    np.savez(folder / "answer.npz", probabilities=probabilities, seconds=time.process_time() - started)
