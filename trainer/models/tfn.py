"""The tensor fusion network: the outer product of the modalities' embeddings, each with a 1 appended."""

from collections.abc import Sequence
from functools import reduce

from torch import Tensor
from torch.nn import functional

from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.network import Inputs
from flocktune.trainer.models.pooled import EmbeddingNetwork, dense
from flocktune.trainer.settings import ModelSettings


def outer_product(*embeddings: Tensor) -> Tensor:
    """Flattened. Thanks to the ones, it holds each embedding and each smaller product too."""
    extended = (functional.pad(embedding, (0, 1), value=1.0) for embedding in embeddings)
    return reduce(lambda left, right: (left.unsqueeze(3) * right.unsqueeze(2)).flatten(2), extended)


class Model(EmbeddingNetwork):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        self.dropout_layers = 2 * len(shapes) + 2

    def layers(self) -> dict[str, tuple[int, int]]:
        return self.embedding_layers() | {
            "dense.0": ((self.size + 1) ** len(self.shapes), self.width),
            "dense.1": (self.width, self.width),
            "classifier": (self.width, self.classes),
        }

    def record(self, tape: Tape, inputs: Inputs) -> Node:
        masks = iter(inputs.dropout_masks)
        fused = tape.apply(outer_product, *self.embeddings(tape, inputs, masks))
        return tape.logits(dense(tape, inputs, fused, ["dense.0", "dense.1"], masks), inputs.weights["classifier"])
