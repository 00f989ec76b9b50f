"""A dense layer for each modality, their weighted sum, and a dense classifier. A sequence gives its frames' mean."""

from collections.abc import Sequence

from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import learned_weights
from flocktune.trainer.models.network import Inputs, Network
from flocktune.trainer.models.pooled import dense, pooled
from flocktune.trainer.settings import ModelSettings


class Model(Network):
    """A missing modality enters as its mean, just as one that `modality_dropout` took away in training."""

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        self.dropout_layers, self._learns_weights = len(shapes) + 1, settings.learn_weights

    def layers(self) -> dict[str, tuple[int, int]]:
        layers = {f"embedding.{index}": (shape.features, self.width) for index, shape in enumerate(self.shapes)}
        if self._learns_weights:
            layers["fusion"] = (0, len(self.shapes))
        return layers | {"dense": (self.width, self.width), "classifier": (self.width, self.classes)}

    def constants(self, settings: ModelSettings) -> list[float]:
        return settings.fusion_weights(tuple(shape.name for shape in self.shapes))

    def record(self, tape: Tape, inputs: Inputs) -> Node:
        masks, weights = iter(inputs.dropout_masks), Node(inputs.constants.unsqueeze(1))
        if self._learns_weights:
            weights = tape.apply(learned_weights, weights, inputs.weights["fusion"])
        terms = [
            (dense(tape, inputs, pooled(tape, inputs, index), [f"embedding.{index}"], masks), weight)
            for index, weight in enumerate(weights.columns())
        ]
        hidden = dense(tape, inputs, tape.weighted_sum(terms), ["dense"], masks)
        return tape.logits(hidden, inputs.weights["classifier"])
