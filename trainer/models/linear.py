"""Logistic regression on all the modalities side by side. A sequence gives its frames' mean and deviation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flocktune.trainer.batches.frames import Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.settings import ModelSettings

_LEAST_VARIANCE = 1e-6  # keeps the root's gradient finite


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        self._shapes, self.dropout = tuple(shapes), nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(sum(shape.features * (1 + shape.sequence) for shape in shapes), classes)

    def features(self, inputs: Modalities) -> Tensor:
        parts = []
        for shape in self._shapes:
            frames = inputs[shape.name]
            parts.append(mean := frames.mean())
            if shape.sequence:
                variance = frames.holding((frames.values - mean.unsqueeze(1)).square()).mean()
                parts.append(variance.clamp(min=_LEAST_VARIANCE).sqrt())
        return torch.cat(parts, dim=1)

    def forward(self, inputs: Modalities) -> Tensor:
        logits: Tensor = self.classifier(self.dropout(self.features(inputs)))
        return logits
