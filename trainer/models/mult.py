"""MulT: each modality attends to each other one, then to the joined outputs; the last frames are classified."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flocktune.trainer.batches.frames import Frames, Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.blocks import BlockSettings, TransformerStack
from flocktune.trainer.models.layers import Projections, dense_layers, with_positions
from flocktune.trainer.settings import ModelSettings


class ResidualClassifier(nn.Module):
    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.residual, self.output = dense_layers([width] * 3, dropout), nn.Linear(width, classes)

    def forward(self, vectors: Tensor) -> Tensor:
        logits: Tensor = self.output(vectors + self.residual(vectors))
        return logits


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        sizes, others = BlockSettings.of(settings, shapes), len(shapes) - 1
        joined = dataclasses.replace(sizes, width=others * settings.width)
        self.projections = Projections(shapes, settings.width)
        self.cross = nn.ModuleList(TransformerStack(sizes, settings.depth) for _ in range(len(shapes) * others))
        self.own = nn.ModuleList(TransformerStack(joined, settings.shared_depth) for _ in shapes)
        self.classifier = ResidualClassifier(len(shapes) * joined.width, classes, settings.dropout)

    def forward(self, inputs: Modalities) -> Tensor:
        return self.fuse(self.project(inputs))

    def project(self, inputs: Modalities) -> list[Frames]:
        return [with_positions(frames) for frames in self.projections(inputs)]

    def fuse(self, projected: list[Frames]) -> Tensor:
        cross, summaries = iter(self.cross), []
        for asker, own in zip(projected, self.own, strict=True):
            answers = [next(cross)(asker, source).values for source in projected if source is not asker]
            summaries.append(own(asker.holding(torch.cat(answers, dim=2))).last())
        logits: Tensor = self.classifier(torch.cat(summaries, dim=1))
        return logits
