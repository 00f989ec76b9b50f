"""What to train on, which model, and how. Standard library only, so a config is checked before torch loads."""

import math
from dataclasses import dataclass
from pathlib import Path

# Each name is a module of `flocktune.trainer.models` with a class `Model`; it is imported when a job needs it.
MODEL_NAMES = ("ecmaf",)
PRECISIONS = ("float32", "tf32")

MAX_WIDTH = 8192
MAX_BATCH_SIZE = 65_536
MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class DataSettings:
    """The feature table and the meaning of its columns."""

    table: Path
    modalities: tuple[str, ...] | None = None  # None: every column of float lists
    label: str = "label"
    group: str | None = "auto"  # auto: `speaker` where that column exists; None: no groups
    split: str | None = None  # a column of train / validation / test, in place of 70/10/20

    def __post_init__(self) -> None:
        if self.modalities is None:
            return
        if not self.modalities:
            raise ValueError("modalities is empty; name at least one column, or leave it out to use them all")
        if len(set(self.modalities)) < len(self.modalities):
            raise ValueError(f"modalities is {list(self.modalities)}; each column may be named only once")


@dataclass(frozen=True)
class ModelSettings:
    """The network. The defaults are the ECMAF paper's."""

    name: str = "ecmaf"
    width: int = 512
    heads: int = 8  # each of size ceil(width / heads), so any width works
    dropout: float = 0.3
    weights: dict[str, float] | None = None  # fusion weights by modality, scaled to sum to 1; None: equal

    def __post_init__(self) -> None:
        _require(self.name in MODEL_NAMES, "name", self.name, f"one of {', '.join(MODEL_NAMES)}")
        _require_whole("width", self.width, MAX_WIDTH)
        _require_whole("heads", self.heads, 256)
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


@dataclass(frozen=True)
class TrainingSettings:
    """AdamW, the stopping rule and the score. The defaults are the ECMAF paper's."""

    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    batch_size: int = 32
    max_epochs: int = 100
    patience: int = 10  # epochs without a lower held-out loss before a job stops
    accuracy_weight: float = 0.5  # α of J = α·accuracy + (1 - α)·macro F1
    precision: str = "float32"  # tf32 lets a GPU's matrix products round their inputs to 10 bits

    def __post_init__(self) -> None:
        _require(0 < self.learning_rate < math.inf, "learning_rate", self.learning_rate, "finite and above 0")
        _require(0 <= self.weight_decay < math.inf, "weight_decay", self.weight_decay, "finite and at least 0")
        _require_whole("batch_size", self.batch_size, MAX_BATCH_SIZE)
        _require_whole("max_epochs", self.max_epochs, MAX_EPOCHS)
        _require_whole("patience", self.patience, MAX_EPOCHS)
        _require(0 <= self.accuracy_weight <= 1, "accuracy_weight", self.accuracy_weight, "from 0 to 1")
        _require(self.precision in PRECISIONS, "precision", self.precision, f"one of {', '.join(PRECISIONS)}")


def _require(holds: bool, field: str, value: object, allowed: str) -> None:
    if not holds:
        raise ValueError(f"{field} is {value!r}; it must be {allowed}")


def _require_whole(field: str, value: int, most: int) -> None:
    _require(isinstance(value, int) and 1 <= value <= most, field, value, f"a whole number from 1 to {most}")
