"""What the stacked baselines share: dense layers on the mean of a modality's frames."""

from abc import ABC
from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor

from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.attention import mean_of_frames
from flocktune.trainer.models.network import Inputs, Network
from flocktune.trainer.settings import ModelSettings, embedding_size

Masks = Iterator[Tensor | None]


def pooled(tape: Tape, inputs: Inputs, index: int) -> Node:
    """[members, rows, features]; zeros where the modality is missing."""
    frames = inputs.features[index]
    if frames.value.shape[1] == inputs.lengths.shape[1]:
        return frames
    return tape.apply(partial(mean_of_frames, lengths=inputs.lengths[..., index, None]), frames)


def dense(tape: Tape, inputs: Inputs, hidden: Node, layers: Sequence[str], masks: Masks) -> Node:
    """Each of `layers` with ReLU and dropout."""
    for layer in layers:
        hidden = tape.relu_dropout(tape.linear(hidden, inputs.weights[layer]), next(masks))
    return hidden


class EmbeddingNetwork(Network, ABC):
    """TFN and LMF start alike, with three dense layers for each modality."""

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        self.size = embedding_size(settings)

    def embedding_layers(self) -> dict[str, tuple[int, int]]:
        layers: dict[str, tuple[int, int]] = {}
        for index, shape in enumerate(self.shapes):
            sizes = (shape.features, self.width), (self.width, self.width), (self.width, self.size)
            layers |= {f"embedding.{index}.{depth}": size for depth, size in enumerate(sizes)}
        return layers

    def embeddings(self, tape: Tape, inputs: Inputs, masks: Masks) -> list[Node]:
        """Zero where the modality is missing, which leaves the terms of the fusion that don't involve it."""
        embeddings = []
        for index in range(len(self.shapes)):
            *first, last = (f"embedding.{index}.{depth}" for depth in range(3))
            embedding = tape.linear(
                dense(tape, inputs, pooled(tape, inputs, index), first, masks), inputs.weights[last]
            )
            if not inputs.complete:
                present = tape.apply(lambda lengths: lengths.clamp(max=1), Node(inputs.lengths[..., index, None]))
                embedding = tape.weighted_sum([(embedding, present)])
            embeddings.append(embedding)
        return embeddings
