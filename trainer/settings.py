"""What to train on, which model, and how. Standard library only, so a config is checked before torch loads."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flocktune.trainer.catalog import MODELS, ModelEntry

if TYPE_CHECKING:
    from flocktune.trainer.data.table import ModalityShape

MODEL_NAMES = tuple(MODELS)
AUDIO_ENCODERS = ("none", "cnn-bilstm")
OPTIMIZERS = ("adamw", "adam")
PRECISIONS = ("float32", "tf32")

DEFAULT_PARTS = (0.7, 0.1, 0.2)
SMALLEST_PART = 0.05
MAX_WIDTH = 8192
MAX_DEPTH = 64
MAX_TFN_WEIGHTS = 500_000_000
MAX_BATCH_SIZE = 65_536
MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class DataSettings:
    """The feature table and the meaning of its columns."""

    table: str | Path  # a path, or an s3:// URI
    modalities: tuple[str, ...] | None = None  # None: every column of float lists
    label: str = "label"
    group: str | None = "auto"  # auto: `speaker` where that column exists; None: no groups
    split: str | None = None  # a column of train / validation / test, in place of `parts`
    parts: tuple[float, float, float] = DEFAULT_PARTS  # the shares of the training, validation and test parts

    def __post_init__(self) -> None:
        usable = len(self.parts) == 3 and min(self.parts) >= SMALLEST_PART and abs(sum(self.parts) - 1) < 1e-6
        _require(usable, "parts", list(self.parts), f"three shares of at least {SMALLEST_PART} that sum to 1")
        if self.modalities is None:
            return
        if not self.modalities:
            raise ValueError("modalities is empty; name at least one column, or leave it out to use them all")
        if len(set(self.modalities)) < len(self.modalities):
            raise ValueError(f"modalities is {list(self.modalities)}; each column may be named only once")


@dataclass(frozen=True)
class ModelSettings:
    """The network. The defaults are the ECMAF paper's; `model_preset` gives another model's."""

    name: str = "ecmaf"  # or a module of your own: file.py:Class or package.module:Class
    width: int = 512
    heads: int = 8  # each of size ceil(width / heads), so any width works
    dropout: float = 0.3
    weights: dict[str, float] | None = None  # fusion weights by modality, scaled to sum to 1; None: equal
    learn_weights: bool = False  # gradient descent moves the fusion weights, from `weights`
    attention: bool = True  # False leaves out ECMAF's cross-modal attention
    depth: int = 1  # blocks in each modality's stack
    shared_depth: int = 2  # blocks in the stack that follows them
    reconstruction_weight: float = 2.0  # α of the second paper's Eq. 1
    rank: int = 4  # of LMF's fusion
    audio_encoder: str = "none"  # cnn-bilstm: log-mel frames go through a trainable encoder first
    filters: int = 128  # of each convolution of the CNN and the CNN-BiLSTM
    lstm_units: int = 256  # in each direction
    modality: str | None = None  # what the audio encoder, or a model of one modality, reads; None: by its name

    def __post_init__(self) -> None:
        names = f"one of {', '.join(MODEL_NAMES)}, or your own file.py:Class or package.module:Class"
        _require(self.name in MODELS or is_own_model(self.name), "name", self.name, names)
        _require_whole("width", self.width, MAX_WIDTH)
        _require_whole("heads", self.heads, 256)
        _require_whole("depth", self.depth, MAX_DEPTH)
        _require_whole("shared_depth", self.shared_depth, MAX_DEPTH)
        _require_whole("rank", self.rank, 256)
        _require_whole("filters", self.filters, MAX_WIDTH)
        _require_whole("lstm_units", self.lstm_units, MAX_WIDTH)
        for field in ("learn_weights", "attention"):
            _require(isinstance(getattr(self, field), bool), field, getattr(self, field), "true or false")
        _require_size("reconstruction_weight", self.reconstruction_weight)
        _require_one_of("audio_encoder", self.audio_encoder, AUDIO_ENCODERS)
        _require(0 <= self.dropout < 1, "dropout", self.dropout, "at least 0 and below 1")
        if self.weights is not None:
            values = self.weights.values()
            usable = all(0 <= value < math.inf for value in values) and sum(values) > 0
            _require(usable, "weights", self.weights, "finite and not negative, with at least one above 0")

    def fusion_weights(self, modalities: tuple[str, ...]) -> list[float]:
        """The weights of Eq. 17 in the order of `modalities`. Raises ValueError if they name other modalities."""
        weights = dict.fromkeys(modalities, 1.0) if self.weights is None else self.weights
        _require(set(weights) == set(modalities), "weights", weights, f"one weight for each of {', '.join(modalities)}")
        total = sum(weights[name] for name in modalities)
        return [weights[name] / total for name in modalities]

    @property
    def encodes_audio(self) -> bool:
        """A model of one modality is its own encoder, so `audio_encoder` leaves it as it is."""
        return self.audio_encoder != "none" and _entry(self.name).reads is None

    def chosen_modality(self, modalities: tuple[str, ...]) -> str:
        """The one that the audio encoder, or a model of one modality, reads. Raises ValueError if that is unclear."""
        usual = _entry(self.name).reads or "audio"
        name = self.modality or (modalities[0] if len(modalities) == 1 else usual)
        reader = "the audio encoder" if self.encodes_audio else self.name
        allowed = f"one of {', '.join(modalities)}: {reader} reads one modality, by default {usual}"
        _require(name in modalities, "modality", self.modality, allowed)
        return name

    def without(self, modality: str) -> "ModelSettings":
        """For an ablation: these settings less that modality's weight, and less its encoder."""
        weights = {name: value for name, value in (self.weights or {}).items() if name != modality}
        settings = replace(self, weights=weights if any(weights.values()) else None)
        if self.encodes_audio and modality == (self.modality or "audio"):
            return replace(settings, audio_encoder="none", modality=None)
        return settings


@dataclass(frozen=True)
class TrainingSettings:
    """The optimizer, the stopping rule and the score. The defaults are the ECMAF paper's."""

    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    batch_size: int = 32
    max_epochs: int = 100
    patience: int = 10  # epochs without a lower held-out loss before a job stops
    accuracy_weight: float = 0.5  # α of J = α·accuracy + (1 - α)·macro F1
    precision: str = "tf32"  # tf32 lets a GPU's matrix products round their inputs to 10 bits
    optimizer: str = "adamw"  # adam adds the weight decay to the gradient, as an L2 penalty
    beta1: float = 0.9

    def __post_init__(self) -> None:
        _require(0 < self.learning_rate < math.inf, "learning_rate", self.learning_rate, "finite and above 0")
        _require_size("weight_decay", self.weight_decay)
        _require_whole("batch_size", self.batch_size, MAX_BATCH_SIZE)
        _require_whole("max_epochs", self.max_epochs, MAX_EPOCHS)
        _require_whole("patience", self.patience, MAX_EPOCHS)
        _require(0 <= self.accuracy_weight <= 1, "accuracy_weight", self.accuracy_weight, "from 0 to 1")
        _require_one_of("precision", self.precision, PRECISIONS)
        _require_one_of("optimizer", self.optimizer, OPTIMIZERS)
        _require(0 <= self.beta1 < 1, "beta1", self.beta1, "at least 0 and below 1")


def is_own_model(name: str) -> bool:
    return re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", name) is not None


def model_preset(name: str) -> dict[str, dict[str, Any]]:
    """The `model` and `training` values that are this model's defaults, where a config gives none."""
    return {"model": dict(_entry(name).model), "training": dict(_entry(name).training)}


def uses_weights(name: str) -> bool:
    """Whether the fusion weights do anything in this model. Of a user's own that can't be known, so it is False."""
    return _entry(name).uses_weights


def embedding_size(settings: ModelSettings) -> int:
    """Of each modality in TFN and LMF. TFN's fusion grows as its power, so it is kept small."""
    return min(32, -(-settings.width // 4))


def check(settings: ModelSettings, shapes: Sequence["ModalityShape"]) -> None:
    """Raises ValueError if the model can't take these modalities, or lacks a part that the settings ask for."""
    name, entry, modalities = settings.name, _entry(settings.name), tuple(shape.name for shape in shapes)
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
        _require(
            settings.attention or name == "ecmaf", "attention", False, f"true for {name}: only ecmaf can do without"
        )
        learnable = entry.uses_weights or not settings.learn_weights
        _require(learnable, "learn_weights", True, f"false for {name}, which has no fusion weights")


def _entry(name: str) -> ModelEntry:
    return MODELS.get(name, ModelEntry())


def _require(holds: bool, field: str, value: object, allowed: str) -> None:
    if not holds:
        raise ValueError(f"{field} is {value!r}; it must be {allowed}")


def _require_whole(field: str, value: int, most: int) -> None:
    _require(isinstance(value, int) and 1 <= value <= most, field, value, f"a whole number from 1 to {most}")


def _require_size(field: str, value: float) -> None:
    _require(0 <= value < math.inf, field, value, "finite and at least 0")


def _require_one_of(field: str, value: str, options: tuple[str, ...]) -> None:
    _require(value in options, field, value, f"one of {', '.join(options)}")
