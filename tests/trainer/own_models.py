"""Modules as a user would write them."""

import torch
from torch import nn


class MeanModel(nn.Module):
    def __init__(self, settings, shapes, classes):
        super().__init__()
        features = sum(shape.features for shape in shapes)
        self.layers = nn.Sequential(
            nn.BatchNorm1d(features), nn.Dropout(settings.dropout), nn.Linear(features, classes)
        )

    def forward(self, inputs):
        return self.layers(torch.cat([frames.mean() for frames in inputs.values()], dim=1))


class TakesNoSettings(nn.Module):
    def __init__(self):
        super().__init__()


class RaisesInForward(MeanModel):
    def forward(self, inputs):
        return inputs["smell"]


class TooManyLogits(MeanModel):
    def __init__(self, settings, shapes, classes):
        super().__init__(settings, shapes, classes + 1)


class IndexesByLabel(MeanModel):
    def loss(self, inputs, labels):
        return -self(inputs).log_softmax(1)[torch.arange(len(labels)), labels].mean()
