"""YAHPO Gym's surrogate of real MLP trainings. It has no folds and no noise: `Task` adds both."""

import json
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.comparison.cache import cached
from benchmarks.swarm.problems import Task, task_rng
from flocktune.search_spaces import Integer, LogUniform, Params, Space, Uniform
from flocktune.search_spaces.parameters import Array

EPOCHS = 52
# In the order of the surrogate's inputs. The two sizes are searched on a log scale and rounded.
SPACE = Space(
    {
        "batch_size": LogUniform(16, 512),
        "learning_rate": LogUniform(1e-4, 0.1),
        "momentum": Uniform(0.1, 0.99),
        "weight_decay": Uniform(1e-5, 0.1),
        "num_layers": Integer(1, 5),
        "max_units": LogUniform(64, 1024),
        "max_dropout": Uniform(0, 1),
    }
)


class Surrogate:
    def __init__(self, folder: Path, index: int) -> None:
        """The OpenML task at `index`, counting round the 34."""
        names = json.loads((folder / "config_space.json").read_text())["hyperparameters"][0]["choices"]
        self._code = json.loads((folder / "encoding.json").read_text())["OpenML_task_id"][names[index % len(names)]]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    @cached_property
    def top(self) -> float:
        """The best accuracy at the last epoch."""
        return float(cached(f"references/lcbench-{self._code}-last", lambda: self._search_top(EPOCHS)))

    @cached_property
    def peak(self) -> float:
        """The best accuracy at any epoch."""
        return max(self.top, float(cached(f"references/lcbench-{self._code}-any", lambda: self._search_top(1))))

    def accuracy(self, points: list[Params], epoch: int | Array = EPOCHS) -> Array:
        inputs = np.zeros((len(points), 8), dtype=np.float32)
        inputs[:, 0], inputs[:, 1:] = epoch, [[point[name] for name in SPACE.parameters] for point in points]
        inputs[:, [1, 6]] = inputs[:, [1, 6]].round()
        codes = np.full((len(points), 1), self._code, dtype=np.int32)
        return np.array(self._session.run(None, {"x_cat": codes, "x_cont": inputs})[0][:, 1] / 100, dtype=float)

    def regret(self, params: Params) -> float:
        return max(self.top - float(self.accuracy([params])[0]), 0.0)

    def _search_top(self, first_epoch: int) -> float:
        """The best accuracy that 16,000 noiseless tries find, from that epoch on. The last coordinate is the epoch."""
        rng = np.random.default_rng(0)
        positions = rng.random((4000, SPACE.dimensions + 1))
        for radius in np.geomspace(0.4, 0.01, 13):
            epochs = np.rint(first_epoch + positions[:, -1] * (EPOCHS - first_epoch))
            accuracies = self.accuracy([SPACE.decode(position[:-1]) for position in positions], epochs)
            elite = positions[np.argsort(accuracies)[-20:]]
            positions = np.vstack([elite, rng.normal(np.repeat(elite, 49, axis=0), radius).clip(0, 1)])
        return float(accuracies.max())


surrogate = cache(Surrogate)


def lcbench_task(folder: Path, seed: int) -> Task:
    return Task(SPACE, surrogate(folder, seed).regret, task_rng("lcbench", seed))
