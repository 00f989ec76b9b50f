"""After MemoCMT: attention both ways between each pair of modalities, the mean of all the outputs, and a classifier."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flocktune.trainer.batches.frames import Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import Projections, dense_layers
from flocktune.trainer.models.multihead import Attention
from flocktune.trainer.settings import ModelSettings


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        width, pairs = settings.width, range(len(shapes) * (len(shapes) - 1))
        self.projections = Projections(shapes, width)
        self.attentions = nn.ModuleList(Attention(width, settings.heads) for _ in pairs)
        self.mixers = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width)) for _ in pairs)
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = dense_layers([width, width, classes], settings.dropout)

    def forward(self, inputs: Modalities) -> Tensor:
        sums, counts = [], []
        pairs = itertools.permutations(self.projections(inputs), 2)
        for (asker, source), attend, mix in zip(pairs, self.attentions, self.mixers, strict=True):
            # With the residual, a row that has only one modality still has something to classify.
            sums.append(asker.holding(mix(asker.values + attend(asker, source))).zeroed().sum(1))
            counts.append(asker.mask.sum(1, keepdim=True))
        mean = torch.stack(sums).sum(0) / torch.stack(counts).sum(0).clamp(min=1)
        logits: Tensor = self.classifier(self.dropout(mean))
        return logits
