"""A plain PyTorch loop for any model, and the stacked baselines again as torch.nn modules.

The loop keeps standardized tensors in memory, has no DataLoader, and uses torch.optim's fused optimizer.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.plain_model import Part
from flocktune.trainer.batches.frames import Frames, Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import training_loss
from flocktune.trainer.settings import ModelSettings, TrainingSettings, embedding_size

EVALUATION_ROWS = 256


def _dense(inputs: int, outputs: int, dropout: float) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]


class PlainBert(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        features = next(shape.features for shape in shapes if shape.name == "text")
        self.head = nn.Sequential(
            *_dense(features, settings.width, settings.dropout), nn.Linear(settings.width, classes)
        )

    def forward(self, inputs: Modalities) -> Tensor:
        logits: Tensor = self.head(inputs["text"].mean())
        return logits


class _Embeddings(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape]) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.nets = nn.ModuleList(
            nn.Sequential(
                *_dense(shape.features, width, dropout),
                *_dense(width, width, dropout),
                nn.Linear(width, embedding_size(settings)),
            )
            for shape in shapes
        )

    def forward(self, inputs: Modalities) -> list[Tensor]:
        pairs = zip(self.nets, inputs.values(), strict=True)
        return [net(one.mean()) * one.present if one.padded else net(one.mean()) for net, one in pairs]


class PlainTfn(nn.Module):
    """For three modalities."""

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.embeddings = _Embeddings(settings, shapes)
        fused = (embedding_size(settings) + 1) ** 3
        self.head = nn.Sequential(
            *_dense(fused, width, dropout), *_dense(width, width, dropout), nn.Linear(width, classes)
        )

    def forward(self, inputs: Modalities) -> Tensor:
        first, second, third = (functional.pad(one, (0, 1), value=1.0) for one in self.embeddings(inputs))
        pairs = torch.bmm(first[:, :, None], second[:, None]).flatten(1)
        logits: Tensor = self.head(torch.bmm(pairs[:, :, None], third[:, None]).flatten(1))
        return logits


class PlainLmf(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        self.rank, size = settings.rank, embedding_size(settings)
        self.embeddings = _Embeddings(settings, shapes)
        self.factors = nn.ModuleList(nn.Linear(size, self.rank * size) for _ in shapes)
        self.classifier = nn.Linear(size, classes)

    def forward(self, inputs: Modalities) -> Tensor:
        product, *others = (layer(one) + 1 for layer, one in zip(self.factors, self.embeddings(inputs), strict=True))
        for other in others:
            product = product * other
        logits: Tensor = self.classifier(product.view(len(product), self.rank, -1).mean(1))
        return logits


PLAIN_BASELINES = {"bert": PlainBert, "tfn": PlainTfn, "lmf": PlainLmf}


class Tensors:
    """A part of the table, ready to be cut into batches."""

    def __init__(self, part: Part, names: Sequence[str]) -> None:
        self.labels, self._columns = part.labels, {}
        for name, one in zip(names, part.features, strict=True):
            values = one.values if one.values.dim() == 3 else one.values.unsqueeze(1)
            lengths = torch.full([len(values)], values.shape[1]) if one.frame_mask is None else one.frame_mask.sum(1)
            self._columns[name] = values, lengths if one.present is None else lengths * one.present[:, 0].long()

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Modalities, Tensor]]:
        for rows in order.split(size):
            inputs = {}
            for name, (values, lengths) in self._columns.items():
                own = lengths[rows]
                inputs[name] = Frames.of(name, values[rows, : max(1, int(own.max()))], own)
            yield inputs, self.labels[rows]


def plain_optimizer(module: nn.Module, training: TrainingSettings) -> torch.optim.Optimizer:
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.AdamW
    betas = (training.beta1, 0.999)
    return kind(module.parameters(), training.learning_rate, betas, weight_decay=training.weight_decay, fused=True)


def plain_epoch(
    module: nn.Module, optimizer: torch.optim.Optimizer, fitted: Tensors, held_out: Tensors, order: Tensor, size: int
) -> float:
    """Returns the held-out loss."""
    module.train()
    for inputs, labels in fitted.batches(order, size):
        optimizer.zero_grad()
        training_loss(module, inputs, labels).backward()
        optimizer.step()
    module.eval()
    with torch.no_grad():
        batches = held_out.batches(torch.arange(len(held_out.labels)), EVALUATION_ROWS)
        return functional.cross_entropy(torch.cat([module(inputs) for inputs, _ in batches]), held_out.labels).item()
