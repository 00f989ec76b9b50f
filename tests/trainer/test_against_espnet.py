"""The two blocks against ESPnet's."""

import os
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch import nn

from flocktune.trainer.batches.frames import Frames
from flocktune.trainer.models.blocks import BlockSettings, ConformerBlock, EBranchformerBlock

ESPNET = Path(__file__).parents[2] / ".espnet"
WIDTH, HEADS, FRAMES = 12, 3, 19

pytestmark = pytest.mark.skipif(not (ESPNET.is_dir() or "CI" in os.environ), reason="needs ESPnet: make setup-espnet")


@pytest.fixture
def encoder(monkeypatch):
    monkeypatch.syspath_prepend(ESPNET)
    return lambda name: import_module(f"espnet2.asr.encoder.{name}_encoder")


def scrambled(block):
    torch.manual_seed(0)
    ours = block(BlockSettings(WIDTH, HEADS, 0.0, ("audio",)))
    for parameter in ours.parameters():
        parameter.data.uniform_(-0.5, 0.5)
    return ours, Frames.of("audio", torch.randn(2, FRAMES, WIDTH), torch.tensor([FRAMES, FRAMES]))


def feed_forwards(espnet):
    return [espnet.PositionwiseFeedForward(WIDTH, 4 * WIDTH, 0.0, nn.SiLU()) for _ in range(2)]


def lend(ours, theirs, attention, names):
    """Gives ESPnet's block our weights. `names` pairs the layers that aren't in both kinds of block."""
    roles = {"query": "q", "key": "k", "value": "v", "output": "out"}
    names |= {f"attention.{role}": f"{attention}.linear_{short}" for role, short in roles.items()}
    names |= {"attention_norm": "norm_mha", "final_norm": "norm_final"}
    for half, suffix in (("before", "_macaron"), ("after", "")):
        names |= {f"{half}.0": f"norm_ff{suffix}", f"{half}.1": f"feed_forward{suffix}.w_1"}
        names |= {f"{half}.4": f"feed_forward{suffix}.w_2"}
    for source, target in names.items():
        given, layer = ours.get_submodule(source), theirs.get_submodule(target)
        layer.eps = 1e-5
        for name, parameter in layer.named_parameters():
            value = getattr(given, name)
            parameter.data = torch.zeros_like(parameter) if value is None else value.data.view(parameter.shape)


def test_the_e_branchformer_block(encoder):
    branchformer = encoder("e_branchformer")
    ours, frames = scrambled(EBranchformerBlock)
    attention = branchformer.MultiHeadedAttention(HEADS, WIDTH, 0.0)
    gated = branchformer.ConvolutionalGatingMLP(WIDTH, 2 * WIDTH, 31, 0.0, False, "identity")
    theirs = branchformer.EBranchformerEncoderLayer(WIDTH, attention, gated, *feed_forwards(branchformer), 0.0)
    names = {"widen.0": "norm_mlp", "widen.1": "cgmlp.channel_proj1.0", "after_gate": "cgmlp.channel_proj2"}
    names |= {"gate_norm": "cgmlp.csgu.norm", "gate": "cgmlp.csgu.conv"}
    lend(ours, theirs, "attn", names | {"merge_convolution": "depthwise_conv_fusion", "merge": "merge_proj"})
    torch.testing.assert_close(ours(frames).values, theirs(frames.values, frames.mask[:, None])[0])


def test_the_conformer_block(encoder):
    conformer = encoder("conformer")
    ours, frames = scrambled(ConformerBlock)
    attention = conformer.RelPositionMultiHeadedAttention(HEADS, WIDTH, 0.0)
    attention.pos_bias_u.data = ours.attention.content_bias.data[:, 0]
    attention.pos_bias_v.data = ours.attention.distance_bias.data[:, 0]
    convolution = conformer.ConvolutionModule(WIDTH, 31, nn.SiLU())
    theirs = conformer.EncoderLayer(WIDTH, attention, *feed_forwards(conformer), convolution, 0.0)
    names = {"attention.distance": "self_attn.linear_pos", "gated.0": "norm_conv", "batch_norm": "conv_module.norm"}
    names |= {"gated.1": "conv_module.pointwise_conv1", "pointwise": "conv_module.pointwise_conv2"}
    lend(ours, theirs, "self_attn", names | {"depthwise": "conv_module.depthwise_conv"})
    _, distances = conformer.RelPositionalEncoding(WIDTH, 0.0)(frames.values)
    (expected, _), _ = theirs((frames.values, distances), frames.mask[:, None])
    torch.testing.assert_close(ours(frames).values, expected)
