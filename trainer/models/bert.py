"""The text baseline: a classifier on the mean of the frozen BERT outputs that the table holds."""

from collections.abc import Sequence

from flocktune.trainer.compute.tape import Node, Tape
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.network import Inputs, Network
from flocktune.trainer.models.pooled import dense, pooled
from flocktune.trainer.settings import ModelSettings


class Model(Network):
    dropout_layers = 1

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        names = tuple(shape.name for shape in shapes)
        self._index = names.index(settings.chosen_modality(names))

    def layers(self) -> dict[str, tuple[int, int]]:
        return {"dense": (self.shapes[self._index].features, self.width), "classifier": (self.width, self.classes)}

    def record(self, tape: Tape, inputs: Inputs) -> Node:
        hidden = dense(tape, inputs, pooled(tape, inputs, self._index), ["dense"], iter(inputs.dropout_masks))
        return tape.logits(hidden, inputs.weights["classifier"])
