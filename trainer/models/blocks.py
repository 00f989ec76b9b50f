"""Transformer, Conformer and E-Branchformer blocks. Each takes frames and returns as many, of the same width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from flocktune.trainer.batches.frames import Frames
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.layers import FrameBatchNorm, TimeConvolution
from flocktune.trainer.models.multihead import Attention, RelativeAttention
from flocktune.trainer.settings import ModelSettings

EXPANSION = 4
KERNEL = 31
MERGE_KERNEL = 3


@dataclass(frozen=True)
class BlockSettings:
    width: int
    heads: int
    dropout: float
    modalities: tuple[str, ...]  # those that may pass through the block

    @classmethod
    def of(cls, settings: ModelSettings, shapes: Sequence[ModalityShape]) -> BlockSettings:
        return cls(settings.width, settings.heads, settings.dropout, tuple(shape.name for shape in shapes))


Block = Callable[[BlockSettings], nn.Module]


def feed_forward(settings: BlockSettings, activation: type[nn.Module]) -> nn.Sequential:
    """The second paper's Table 1."""
    width = settings.width
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, EXPANSION * width),
        activation(),
        nn.Dropout(settings.dropout),
        nn.Linear(EXPANSION * width, width),
        nn.Dropout(settings.dropout),
    )


class TransformerBlock(nn.Module):
    """Pre-norm. The frames attend to `source` if one is given, and else to themselves."""

    def __init__(self, settings: BlockSettings) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(settings.width), Attention(settings.width, settings.heads)
        self.dropout = nn.Dropout(settings.dropout)
        self.feed_forward = feed_forward(settings, nn.GELU)

    def forward(self, frames: Frames, source: Frames | None = None) -> Frames:
        asker = frames.holding(self.norm(frames.values))
        source = asker if source is None else source.holding(self.norm(source.values))
        hidden = frames.values + self.dropout(self.attention(asker, source))
        return frames.holding(hidden + self.feed_forward(hidden))


class TransformerStack(nn.Module):
    def __init__(self, settings: BlockSettings, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(TransformerBlock(settings) for _ in range(depth))
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, frames: Frames, source: Frames | None = None) -> Frames:
        for block in self.blocks:
            frames = block(frames, source)
        return frames.holding(self.norm(frames.values))


class _MacaronBlock(nn.Module):
    """Half a feed-forward step before `mix`, half a step after it, and a layer norm."""

    mix: Callable[[Frames], torch.Tensor]

    def __init__(self, settings: BlockSettings) -> None:
        super().__init__()
        self.before, self.after = feed_forward(settings, nn.SiLU), feed_forward(settings, nn.SiLU)
        self.attention_norm, self.final_norm = nn.LayerNorm(settings.width), nn.LayerNorm(settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, frames: Frames) -> Frames:
        hidden = self.mix(frames.holding(frames.values.add(self.before(frames.values), alpha=0.5)))
        return frames.holding(self.final_norm(hidden.add(self.after(hidden), alpha=0.5)))


class ConformerBlock(_MacaronBlock):
    """Attention, then a convolution."""

    def __init__(self, settings: BlockSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.attention = RelativeAttention(width, settings.heads)
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = TimeConvolution(width, width, KERNEL, groups=width, bias=False)
        self.batch_norm = FrameBatchNorm(width, settings.modalities)
        self.pointwise = nn.Linear(width, width)

    def mix(self, frames: Frames) -> torch.Tensor:
        normed = frames.holding(self.attention_norm(frames.values))
        hidden: torch.Tensor = frames.values + self.dropout(self.attention(normed, normed))
        local = self.batch_norm(frames.holding(self.depthwise(frames.holding(self.gated(hidden)))))
        return hidden.add(self.dropout(self.pointwise(functional.silu(local))))


class EBranchformerBlock(_MacaronBlock):
    """Attention beside a convolution-gated MLP, merged by a depthwise convolution and a linear layer."""

    def __init__(self, settings: BlockSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.attention = Attention(width, settings.heads)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU())
        self.gate_norm, self.gate = nn.LayerNorm(width), TimeConvolution(width, width, KERNEL, groups=width)
        self.after_gate = nn.Linear(width, width)
        self.merge_convolution = TimeConvolution(2 * width, 2 * width, MERGE_KERNEL, groups=2 * width)
        self.merge = nn.Linear(2 * width, width)

    def mix(self, frames: Frames) -> torch.Tensor:
        normed = frames.holding(self.attention_norm(frames.values))
        content, gate = self.widen(frames.values).chunk(2, dim=2)
        local = self.after_gate(self.dropout(content * self.gate(frames.holding(self.gate_norm(gate)))))
        both = self.dropout(torch.cat([self.attention(normed, normed), local], dim=2))
        return frames.values.add(self.dropout(self.merge(both + self.merge_convolution(frames.holding(both)))))
