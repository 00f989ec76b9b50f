"""Low-rank multimodal fusion: TFN's outer product and the layer after it, as `rank` products of small factors."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.network import Inputs
from flocktune.trainer.models.pooled import EmbeddingNetwork
from flocktune.trainer.settings import ModelSettings


class Model(EmbeddingNetwork):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        self.dropout_layers, self._rank = 2 * len(shapes), settings.rank

    def layers(self) -> dict[str, tuple[int, int]]:
        """A factor's bias is the row that meets the 1 appended to an embedding."""
        factors = {f"factor.{index}": (self.size, self._rank * self.size) for index in range(len(self.shapes))}
        return self.embedding_layers() | factors | {"classifier": (self.size, self.classes)}

    def record(self, tape: Tape, inputs: Inputs) -> Node:
        embeddings = self.embeddings(tape, inputs, iter(inputs.dropout_masks))
        factors = [tape.linear(one, inputs.weights[f"factor.{index}"]) for index, one in enumerate(embeddings)]
        return tape.logits(tape.apply(self._fuse, *factors), inputs.weights["classifier"])

    def _fuse(self, *factors: Tensor) -> Tensor:
        # Adding 1 only moves the bias's start: a product of factors near zero would have almost no gradient.
        product = reduce(torch.mul, (factor + 1 for factor in factors))
        return torch.unflatten(product, 2, (self._rank, self.size)).mean(2)
