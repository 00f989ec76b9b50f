"""What the cohort trainer needs of a model that trains in stacks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from flocktune.trainer.compute.layout import ParameterLayout
from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.settings import ModelSettings


@dataclass(frozen=True)
class Inputs:
    """The buffers that a recorded pass reads."""

    features: Sequence[Node]  # each [members, rows * frames, features]
    lengths: Tensor  # [members, rows, modalities]; 0 where one is missing
    complete: bool  # no row lacks a modality
    weights: dict[str, Node]
    constants: Tensor  # [members, len(Network.constants(...))]
    dropout_masks: Sequence[Tensor | None]  # each [members, rows, width]; None when predicting


class Network(ABC):
    """The structure that the members of a stack share. It holds no parameters."""

    dropout_layers: int

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        self.width, self.heads = settings.width, settings.heads
        self.shapes, self.classes = tuple(shapes), classes

    @cached_property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(self.layers())

    @abstractmethod
    def layers(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each linear layer, by name."""

    def constants(self, settings: ModelSettings) -> list[float]:
        """The settings in which members of one stack may differ, as `record` wants them."""
        return []

    def activations_per_row(self, frames: Sequence[int]) -> int:
        """About how many floats a training pass holds for one row."""
        return 2 * sum(inputs + outputs for inputs, outputs in self.layers().values())

    @abstractmethod
    def record(self, tape: Tape, inputs: Inputs) -> Node:
        """Records the forward pass and returns the result of `tape.logits`."""

    def attention_maps(self, tape: Tape, inputs: Inputs) -> dict[tuple[str, str], Tensor]:
        """By asker and source, weights [members, rows, heads, queries, keys]. `tape` computes at once."""
        return {}
