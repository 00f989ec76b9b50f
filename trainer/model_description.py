"""A model's settings and input shapes, without loading torch: whether they fit, and how `model.json` stores them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from safetensors import SafetensorError

from flocktune.trainer.catalog import MODELS, model_entry
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.jobs import MODEL_DESCRIPTION_FILE
from flocktune.trainer.settings import ModelSettings, TrainingSettings, embedding_size, require

# Version 1 records no padding rule. The defaults of ModalityShape keep the padding, as those models were trained.
FORMAT_VERSION = 2
MAX_TFN_WEIGHTS = 500_000_000


@dataclass(frozen=True, eq=False)
class ModelDescription:
    model: ModelSettings
    training: TrainingSettings
    shapes: tuple[ModalityShape, ...]
    classes: tuple[str, ...]

    @property
    def used_shapes(self) -> tuple[ModalityShape, ...]:
        """A model of one modality is given all of the table's, and passes over the others."""
        if not model_entry(self.model.name).reads:
            return self.shapes
        chosen = self.model.chosen_modality(tuple(shape.name for shape in self.shapes))
        return tuple(shape for shape in self.shapes if shape.name == chosen)

    def to_json(self) -> bytes:
        description = {
            "format_version": FORMAT_VERSION,
            "model": asdict(self.model),
            "training": asdict(self.training),
            "modalities": [asdict(shape) for shape in self.shapes],
            "classes": self.classes,
        }
        return json.dumps(description, indent=2).encode()


def read_description(folder: Location) -> ModelDescription:
    with loading(folder):
        stored = json.loads((folder / MODEL_DESCRIPTION_FILE).read_bytes())
        if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"its format is version {stored['format_version']}, and the newest known is {FORMAT_VERSION}"
            )
        return ModelDescription(
            ModelSettings(**stored["model"]),
            TrainingSettings(**stored["training"]),
            tuple(map(_stored_shape, stored["modalities"])),
            tuple(stored["classes"]),
        )


def _stored_shape(stored: dict[str, Any]) -> ModalityShape:
    return replace(ModalityShape(**stored), feature_names=tuple(stored.get("feature_names", ())))


@contextmanager
def loading(folder: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise DataError(f"{folder}: can't be loaded as a model: {error}") from error


def check_model(settings: ModelSettings, shapes: Sequence[ModalityShape]) -> None:
    """Raises ValueError if the model can't take these modalities, or lacks a part that the settings ask for."""
    name, entry, modalities = settings.name, model_entry(settings.name), tuple(shape.name for shape in shapes)
    settings.fusion_weights(modalities)
    if len(shapes) < entry.fewest_modalities:
        raise ValueError(
            f"{name} fuses at least {entry.fewest_modalities} modalities, and the data has only {', '.join(modalities)}"
        )
    if entry.reads or settings.encodes_audio:
        chosen = shapes[modalities.index(settings.chosen_modality(modalities))]
        if settings.encodes_audio and not chosen.sequence:
            raise ValueError(f"audio_encoder needs log-mel frames, and {chosen.name!r} holds one vector for each clip")
    if name == "tfn" and (size := (embedding_size(settings) + 1) ** len(shapes) * settings.width) > MAX_TFN_WEIGHTS:
        raise ValueError(
            f"tfn would need {size:,} weights to fuse {len(shapes)} modalities at width {settings.width}, and the "
            f"most is {MAX_TFN_WEIGHTS:,}; use a smaller width, or lmf"
        )
    if name in MODELS:
        require(
            settings.attention or name == "ecmaf", "attention", False, f"true for {name}: only ecmaf can do without"
        )
        learnable = entry.uses_weights or not settings.learn_weights
        require(learnable, "learn_weights", True, f"false for {name}, which has no fusion weights")
