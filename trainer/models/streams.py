"""The trunk of the second paper's model and of VAVL: a stack for each modality, then one that all of them share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flocktune.trainer.batches.frames import Frames, Modalities
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.blocks import Block, BlockSettings
from flocktune.trainer.models.layers import dense_layers, mean_where, with_positions
from flocktune.trainer.settings import ModelSettings

BOTTLENECK = 50


def head(inputs: int, outputs: int, settings: ModelSettings) -> nn.Sequential:
    """VAVL's three layers, which at its width are 512 and 256 wide."""
    return dense_layers([inputs, settings.width, -(-settings.width // 2), outputs], settings.dropout)


class Streams(nn.Module):
    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], block: Block, positions: bool) -> None:
        """`positions` adds the sinusoids, for a block whose attention doesn't know distances."""
        super().__init__()
        width, sizes = settings.width, BlockSettings.of(settings, shapes)
        self.positions, self.reconstruction_weight = positions, settings.reconstruction_weight
        self.inlets = nn.ModuleList(
            nn.Sequential(
                nn.Linear(shape.features, BOTTLENECK, bias=False),  # a convolution of width 1
                nn.Linear(BOTTLENECK, width),
                nn.Dropout(settings.dropout),
            )
            for shape in shapes
        )
        self.stacks = nn.ModuleList(nn.Sequential(*(block(sizes) for _ in range(settings.depth))) for _ in shapes)
        self.shared = nn.Sequential(*(block(sizes) for _ in range(settings.shared_depth)))
        self.norm = nn.LayerNorm(width)
        self.reconstructions = nn.ModuleList(head(width, shape.features, settings) for shape in shapes)

    def forward(self, inputs: Modalities) -> list[Tensor]:
        """Each modality as [rows, width]; zeros where it is missing."""
        pooled = []
        for frames, inlet, stack in zip(inputs.values(), self.inlets, self.stacks, strict=True):
            lifted = frames.holding(inlet(frames.values))
            own: Frames = stack(with_positions(lifted) if self.positions else lifted)
            pooled.append(own.holding(self.norm(own.values + self.shared(own).values)).mean())
        return pooled

    def reconstruction_loss(self, pooled: Sequence[Tensor], inputs: Modalities) -> Tensor:
        """α times the error in rebuilding each modality's mean input (Eq. 1), averaged over the modalities."""
        errors = [
            # Detached, or an audio encoder could lower the loss by erasing its own output.
            mean_where(frames.present, (rebuild(vector) - frames.mean().detach()).square().mean(1))
            for frames, rebuild, vector in zip(inputs.values(), self.reconstructions, pooled, strict=True)
        ]
        return self.reconstruction_weight * torch.stack(errors).mean()
