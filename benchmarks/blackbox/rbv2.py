"""YAHPO Gym's surrogate of real XGBoost trainings, rbv2_xgboost. It has conditions, and no noise."""

import json
from collections.abc import Sequence
from functools import cache
from math import exp
from pathlib import Path

import numpy as np
import onnxruntime

from flocktune.search_spaces import Choice, Integer, LogUniform, Params, Space, Uniform
from flocktune.search_spaces.parameters import Array

# Of the 119 OpenML tasks, those on which 3,000 random settings, half of them pushed to the walls, stay below an
# accuracy of 0.99. On most others the surrogate breaks down near the walls: it gives a perfect score in 0.12 seconds.
OPENML_IDS = (
    *(11, 23, 29, 31, 37, 44, 54, 188, 307, 312, 334, 469, 470, 1049, 1050, 1053, 1063, 1067, 1068, 1464, 1468, 1479),
    *(1480, 1485, 1487, 1489, 1494, 1501, 4134, 4534, 6332, 23381, 40496, 40536, 40701, 40966, 40975, 40978, 40981),
    *(40982, 40994, 41142, 41143, 41146, 41156, 41157),
)
_TREES, _DART = {"booster": ["gbtree", "dart"]}, {"booster": ["dart"]}
# The two choices and then the numbers, each in the order of the surrogate's inputs.
SPACE = Space(
    {
        "booster": Choice(["gblinear", "gbtree", "dart"]),
        "imputation": Choice(["impute.mean", "impute.median", "impute.hist"]),
        "nrounds": Integer(7, 2981, log=True),
        "eta": LogUniform(exp(-7), 1, when=_TREES),
        "gamma": LogUniform(exp(-10), exp(2), when=_TREES),
        "lambda": LogUniform(exp(-7), exp(7)),
        "alpha": LogUniform(exp(-7), exp(7)),
        "subsample": Uniform(0.1, 1),
        "max_depth": Integer(1, 15, when=_TREES),
        "min_child_weight": LogUniform(exp(1), exp(5), when=_TREES),
        "colsample_bytree": Uniform(0.01, 1, when=_TREES),
        "colsample_bylevel": Uniform(0.01, 1, when=_TREES),
        "rate_drop": Uniform(0, 1, when=_DART),
        "skip_drop": Uniform(0, 1, when=_DART),
    }
)
_NUMBERS = list(SPACE.parameters)[2:]


@cache
def _load(folder: Path) -> tuple[onnxruntime.InferenceSession, dict[str, dict[str, int]]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    codes = json.loads((folder / "encoding.json").read_text())
    return onnxruntime.InferenceSession(folder / "model.onnx", options), codes


def predict(data: Path, openml_id: int, points: Sequence[Params]) -> Array:
    """A row for each point: the accuracy, and the seconds of training."""
    session, codes = _load(data / "rbv2_xgboost")
    task, boosters, imputations = codes["task_id"][str(openml_id)], codes["booster"], codes["num.impute.selected.cpo"]
    choices = [[task, boosters[each["booster"]], imputations[each["imputation"]]] for each in points]
    numbers = [[*(each.get(name, 0) for name in _NUMBERS), 1, 10] for each in points]  # all rows, and all repeats
    inputs = {"x_cat": np.array(choices, dtype=np.int32), "x_cont": np.array(numbers, dtype=np.float32)}
    return np.array(session.run(None, inputs)[0][:, [0, 6]], dtype=float)
