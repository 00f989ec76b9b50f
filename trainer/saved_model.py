"""A trained model as two files, `model.json` and `model.safetensors`, and its predictions on any feature table."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save
from torch import Tensor

from flocktune.trainer.batches.device_table import DeviceTable, Scaling
from flocktune.trainer.batches.feed import Feed
from flocktune.trainer.cohort.passes import Predictor, prediction_rows
from flocktune.trainer.compute.replay import arithmetic
from flocktune.trainer.data.cache import file_fingerprint, open_table
from flocktune.trainer.data.table import Modality, ModalityShape, Rows
from flocktune.trainer.errors import DataError
from flocktune.trainer.jobs import MODEL_DESCRIPTION_FILE, MODEL_WEIGHTS_FILE
from flocktune.trainer.models.network import build_network
from flocktune.trainer.settings import ModelSettings, TrainingSettings

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class SavedModel:
    model: ModelSettings
    training: TrainingSettings
    shapes: tuple[ModalityShape, ...]
    classes: tuple[str, ...]
    parameters: Tensor  # flat, as the network's layout places them
    scaling: Scaling

    @classmethod
    def load(cls, folder: Path | str) -> "SavedModel":
        folder = Path(folder)
        try:
            description = json.loads((folder / MODEL_DESCRIPTION_FILE).read_bytes())
            if description["format_version"] != FORMAT_VERSION:
                raise ValueError(f"its format is version {description['format_version']}, not {FORMAT_VERSION}")
            model, training = ModelSettings(**description["model"]), TrainingSettings(**description["training"])
            shapes = tuple(ModalityShape(**shape) for shape in description["modalities"])
            classes = tuple(description["classes"])
            scaling = Scaling(*([torch.zeros(shape.features) for shape in shapes] for _ in range(2)))
            size = build_network(model, shapes, len(classes)).layout.size
            saved = cls(model, training, shapes, classes, torch.zeros(size), scaling)
            arrays = load((folder / MODEL_WEIGHTS_FILE).read_bytes())
            for name, tensor in saved.tensors().items():
                if name not in arrays or arrays[name].shape != tensor.shape:
                    raise ValueError(f"{MODEL_WEIGHTS_FILE} has no {name} of shape {tuple(tensor.shape)}")
                tensor.copy_(torch.tensor(arrays[name]))
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise DataError(f"{folder}: can't be loaded as a model: {error}") from error
        return saved

    def tensors(self) -> dict[str, Tensor]:
        """Views of the weights, named and shaped as for torch.nn.Linear, and of the scaling."""
        tensors: dict[str, Tensor] = {}
        layout = build_network(self.model, self.shapes, len(self.classes)).layout
        for name, layer in layout.views(self.parameters).items():
            tensors |= {f"{name}.weight": layer[:-1].T, f"{name}.bias": layer[-1]}
        for index, (mean, factor) in enumerate(zip(self.scaling.means, self.scaling.factors, strict=True)):
            tensors |= {f"scaling.{index}.mean": mean, f"scaling.{index}.factor": factor}
        return tensors

    def files(self) -> dict[str, bytes]:
        description = {
            "format_version": FORMAT_VERSION,
            "model": dataclasses.asdict(self.model),
            "training": dataclasses.asdict(self.training),
            "modalities": [dataclasses.asdict(shape) for shape in self.shapes],
            "classes": self.classes,
        }
        arrays = {name: tensor.contiguous().cpu().numpy() for name, tensor in self.tensors().items()}
        return {MODEL_DESCRIPTION_FILE: json.dumps(description, indent=2).encode(), MODEL_WEIGHTS_FILE: save(arrays)}

    def predict(self, table: Path | str, device: str = "cpu") -> NDArray[np.float32]:
        """[rows, classes]: the probability of each of `classes` for every row. The table needs no labels."""
        from flocktune.trainer.data.columns import find_modalities, open_parquet  # workers have no use for pyarrow

        path = Path(table)
        with open_parquet(path) as file:
            columns = find_modalities(path, file.schema_arrow, tuple(shape.name for shape in self.shapes))
        modalities = []
        for found, wanted in zip(open_table(path, file_fingerprint(path), columns), self.shapes, strict=True):
            if found.shape.features and found.shape != wanted:
                raise DataError(
                    f"{path}: column {columns[wanted.name]!r} holds {_in_words(found.shape)}; "
                    f"the model was trained on {_in_words(wanted)}"
                )
            modalities.append(found if found.shape.features else Modality.absent(wanted, len(found.lengths())))
        features = DeviceTable(tuple(modalities), torch.device(device))
        with arithmetic(self.training.precision):
            return np.exp(self.log_probabilities(features, np.arange(features.lengths.shape[1])))

    def log_probabilities(self, table: DeviceTable, rows: Rows) -> NDArray[np.float32]:
        device, classes = table.device, len(self.classes)
        scaling = Scaling(
            *([part.to(device) for part in parts] for parts in (self.scaling.means, self.scaling.factors))
        )
        feed = Feed(table, rows, np.zeros_like(rows), classes, [lambda: scaling])
        network = build_network(self.model, self.shapes, classes)
        constants = torch.tensor([network.constants(self.model)], device=device)
        parameters = self.parameters.to(device).unsqueeze(0)
        predictor = Predictor(network, feed, parameters, constants, prediction_rows(feed, len(rows)))
        return predictor.log_probabilities([rows], [0])[0, : len(rows)].numpy()


def _in_words(shape: ModalityShape) -> str:
    return f"{'sequences of vectors' if shape.sequence else 'vectors'} of {shape.features} values"
