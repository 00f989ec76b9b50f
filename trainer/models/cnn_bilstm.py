"""The audio baseline: ECMAF's audio encoder, its mean over time, and a classifier."""

from collections.abc import Sequence

from torch import Tensor, nn

from flocktune.trainer.batches.frames import Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.audio_encoder import AudioEncoder
from flocktune.trainer.models.layers import dense_layers
from flocktune.trainer.settings import ModelSettings


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        by_name = {shape.name: shape for shape in shapes}
        self.modality = settings.chosen_modality(tuple(by_name))
        self.encoder = AudioEncoder(settings, by_name[self.modality])
        self.classifier = dense_layers([self.encoder.features, settings.width, classes], settings.dropout)

    def forward(self, inputs: Modalities) -> Tensor:
        logits: Tensor = self.classifier(self.encoder(inputs[self.modality]).mean())
        return logits
