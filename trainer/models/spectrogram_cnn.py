"""Four convolutions over a spectrogram's frames and bands, one over time, and a classifier of the mean and maximum."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flocktune.trainer.batches.frames import Frames, Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import FrameBatchNorm, SpectrogramConvolution, TimeConvolution
from flocktune.trainer.settings import ModelSettings

_KERNELS = (5, 3, 3, 3)  # each convolution halves the frames and the bands, and doubles the filters


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        by_name = {shape.name: shape for shape in shapes}
        self.modality = settings.chosen_modality(tuple(by_name))
        channels = [1] + [settings.filters * 2**index for index in range(len(_KERNELS))]
        self.convolutions = nn.Sequential(
            *(
                SpectrogramConvolution(self.modality, inputs, outputs, kernel, stride=2)
                for (inputs, outputs), kernel in zip(itertools.pairwise(channels), _KERNELS, strict=True)
            )
        )
        bands = -(-by_name[self.modality].features // 2 ** len(_KERNELS))
        self.over_time = TimeConvolution(bands * channels[-1], settings.width, 3, bias=False)
        self.norm = FrameBatchNorm(settings.width, [self.modality])
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(2 * settings.width, classes)

    def forward(self, inputs: Modalities) -> Tensor:
        frames = inputs[self.modality]
        hidden: Frames = self.convolutions(frames.holding(frames.values.unsqueeze(3)))
        hidden = hidden.holding(self.over_time(hidden.holding(self.dropout(hidden.values.flatten(2)))))
        hidden = hidden.holding(self.norm(hidden).relu())
        logits: Tensor = self.classifier(self.dropout(torch.cat([hidden.mean(), hidden.zeroed().amax(1)], dim=1)))
        return logits
