"""The convolutional baseline: three convolutions over one modality's frames, their mean, and a classifier."""

from collections.abc import Sequence

from torch import Tensor, nn

from flocktune.trainer.batches.frames import Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import FrameBatchNorm, TimeConvolution, dense_layers
from flocktune.trainer.settings import ModelSettings

KERNEL = 5


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        by_name = {shape.name: shape for shape in shapes}
        self.modality = settings.chosen_modality(tuple(by_name))
        shape, filters = by_name[self.modality], settings.filters
        kernel = KERNEL if shape.sequence else 1  # a single vector has no neighbours
        sizes = (shape.features, filters, filters)
        self.convolutions = nn.ModuleList(TimeConvolution(size, filters, kernel, bias=False) for size in sizes)
        self.norms = nn.ModuleList(FrameBatchNorm(filters, [self.modality]) for _ in sizes)
        self.classifier = dense_layers([filters, settings.width, classes], settings.dropout)

    def forward(self, inputs: Modalities) -> Tensor:
        frames = inputs[self.modality]
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            frames = frames.holding(norm(frames.holding(convolution(frames))).relu())
        logits: Tensor = self.classifier(frames.mean())
        return logits
