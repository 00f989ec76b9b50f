"""The shared layers against torch's own modules and against a separate statement of their equations."""

import numpy as np
import pytest
import torch
from torch import nn

from flocktune.trainer.batches.frames import Frames
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.audio_encoder import BiLstm
from flocktune.trainer.models.blocks import BlockSettings, ConformerBlock, EBranchformerBlock, TransformerBlock
from flocktune.trainer.models.building import build_module
from flocktune.trainer.models.layers import FrameBatchNorm
from flocktune.trainer.models.multihead import Attention, watching_attention
from flocktune.trainer.settings import ModelSettings, model_preset
from tests.trainer import numpy_blocks

WIDTH, HEADS = 12, 3
SIZES = BlockSettings(WIDTH, HEADS, 0.0, ("audio",))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def frames_of(*lengths, name="audio"):
    """The padding is noise, not zeros."""
    return Frames.of(name, torch.randn(len(lengths), max(lengths), WIDTH), torch.tensor(lengths))


def scrambled(module):
    """No norm or bias is left at a value that would hide its misuse."""
    for name, tensor in module.state_dict().items():
        tensor.uniform_(*((0.5, 1.5) if "variances" in name else (-0.5, 0.5)))
    return module.eval()


def copy_attention(ours, theirs):
    parts = (ours.query, ours.key, ours.value)
    theirs.in_proj_weight.data, theirs.in_proj_bias.data = (
        torch.cat([getattr(part, name).data for part in parts]) for name in ("weight", "bias")
    )
    theirs.out_proj.load_state_dict(ours.output.state_dict())


@pytest.mark.parametrize("source_lengths", [(7, 2, 1), (4, 4, 4), (1, 1, 1)])
def test_attention_and_its_maps_are_torchs(source_lengths):
    ours, theirs = scrambled(Attention(WIDTH, HEADS)), nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    copy_attention(ours, theirs)
    asker, source = frames_of(5, 3, 5, name="text"), frames_of(*source_lengths)
    expected, weights = theirs(asker.values, source.values, source.values, ~source.mask, average_attn_weights=False)
    with watching_attention(ours) as maps:
        torch.testing.assert_close(ours(asker, source), expected)
    torch.testing.assert_close(maps[""], {("text", "audio"): weights} if max(source_lengths) > 1 else {})
    assert ours.maps is None


def test_the_transformer_block_is_torchs():
    ours, frames = scrambled(TransformerBlock(SIZES)), frames_of(6, 2)
    theirs = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
    copy_attention(ours.attention, theirs.self_attn)
    theirs.norm1, (theirs.norm2, theirs.linear1, _, _, theirs.linear2, _) = ours.norm, ours.feed_forward
    torch.testing.assert_close(ours(frames).values, theirs(frames.values, src_key_padding_mask=~frames.mask))


@pytest.mark.parametrize("lengths", [(19, 1, 6), (2, 2), (1,)])  # longer and shorter than half the kernel
@pytest.mark.parametrize(
    ("block", "equations"),
    [(ConformerBlock, numpy_blocks.conformer), (EBranchformerBlock, numpy_blocks.e_branchformer)],
)
def test_a_block_follows_its_equations(block, equations, lengths):
    ours, frames = scrambled(block(SIZES)), frames_of(*lengths)
    weights = {name: tensor.double().numpy() for name, tensor in ours.state_dict().items()}
    for given, found, length in zip(frames.values, ours(frames).values.detach(), lengths, strict=True):
        np.testing.assert_allclose(
            found[:length], equations(weights, given[:length].double().numpy(), HEADS), atol=2e-6
        )


def test_the_bilstm_is_torchs_on_packed_sequences():
    ours, theirs, frames = BiLstm(WIDTH, 5), nn.LSTM(WIDTH, 5, batch_first=True, bidirectional=True), frames_of(6, 3, 1)
    theirs.load_state_dict(ours.ahead.state_dict() | {f"{k}_reverse": v for k, v in ours.back.state_dict().items()})
    packed = nn.utils.rnn.pack_padded_sequence(frames.values, frames.lengths, batch_first=True)
    expected, _ = nn.utils.rnn.pad_packed_sequence(theirs(packed)[0], batch_first=True)
    torch.testing.assert_close(ours(frames).zeroed(), expected)


def test_batch_norm_is_torchs_on_the_real_frames_of_each_modality():
    ours, theirs, frames = FrameBatchNorm(WIDTH, ("text", "audio")), nn.BatchNorm1d(WIDTH), frames_of(6, 0, 2)
    ours(frames_of(3, 4, name="text"))
    for training in (True, False):
        found, expected = ours.train(training)(frames), theirs.train(training)(frames.values[frames.mask])
        torch.testing.assert_close(found[frames.mask], expected)


@pytest.mark.parametrize(("name", "papers_step"), [("branchformer", 6.48e6), ("conformer", 6.32e6)])
def test_a_block_has_the_papers_parameter_count(name, papers_step):
    shapes = [ModalityShape(*each, True) for each in (("visual", 1408), ("audio", 1024), ("pose", 156))]

    def count(**depths):
        with torch.device("meta"):
            model = build_module(ModelSettings(name, **model_preset(name)["model"] | depths), shapes, 6)
        assert model.classifier[0].weight.shape == (1536, 1536)
        return sum(parameter.numel() for parameter in model.parameters())

    smallest = count(depth=1, shared_depth=1)
    assert count(depth=1, shared_depth=2) - smallest == pytest.approx(papers_step, rel=0.03)
    assert count(depth=2, shared_depth=1) - smallest == pytest.approx(3 * papers_step, rel=0.03)
