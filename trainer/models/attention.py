"""Multi-head attention (Eq. 10) of which only the mean over the queries is wanted.

The mean commutes with everything after the softmax, so the attention weights are pooled first, and the value layer
sees one pooled frame a head instead of every frame.

Shapes: m members, b rows, h heads, s head size, q query frames, k key frames, f features of a frame.
`lengths` are [m, b, 1]. A `layer` is [m, f + 1, h * s], its bias in the last row.
"""

from functools import partial

import torch
from torch import Tensor

from flocktune.trainer.compute.kernel_tape import MOST_HEAD_SIZE, MOST_KEYS, KernelTape
from flocktune.trainer.compute.tape import Node, Tape

# Finite, so that a missing sequence gets uniform weights rather than NaN. Its result is multiplied by zero later.
MASKED = -1e30
# Beyond this many pairs of a query and a key in one row, their weights are never held all at once.
MOST_PAIRS = 1 << 18


def record_mean(tape: Tape, frames: Node, lengths: Tensor) -> Node:
    """`mean_of_frames`, by the tape's own kernels if it has any."""
    if not isinstance(tape, KernelTape):
        return tape.apply(partial(mean_of_frames, lengths=lengths), frames)
    rows = lengths.shape[1]
    weights = tape.apply(partial(_mean_weights, count=frames.value.shape[1] // rows), Node(lengths))
    return tape.mix_frames(weights, frames, rows)


def record_attention(
    tape: Tape, queries: Node, keys: Node, frames: Node, value_layer: Node, lengths: tuple[Tensor, Tensor], heads: int
) -> Node:
    """`attend_from_sequence`, by the tape's own kernels if they can take it. `lengths` are the queries' and keys'."""
    rows, (_, count, units) = lengths[0].shape[1], keys.value.shape
    if isinstance(tape, KernelTape) and count <= rows * MOST_KEYS and units <= heads * MOST_HEAD_SIZE:
        weights = tape.pooled_attention(queries, keys, lengths, heads)
        return tape.linear_by_head(tape.mix_frames(weights, frames, rows), value_layer, heads)
    attend = partial(attend_from_sequence, query_lengths=lengths[0], key_lengths=lengths[1], heads=heads)
    return tape.apply(attend, queries, keys, frames, value_layer)


def mean_of_frames(frames: Tensor, *, lengths: Tensor) -> Tensor:
    """[m, b * k, f] to [m, b, f], leaving out the padding."""
    frames = _by_row(frames, lengths)
    return (_mean_weights(lengths, frames.shape[2]).unsqueeze(2) @ frames).squeeze(2)


def attention_weights(queries: Tensor, keys: Tensor, *, key_lengths: Tensor, heads: int) -> Tensor:
    """queries [m, b * q, h * s] and keys [m, b * k, h * s] to [m, b, h, q, k]."""
    queries, keys = (_by_row(part, key_lengths).unflatten(-1, (heads, -1)).transpose(2, 3) for part in (queries, keys))
    padding = _padding_penalty(key_lengths, keys.shape[3])[:, :, None, None]
    return torch.add(padding, queries @ keys.mT, alpha=keys.shape[-1] ** -0.5).softmax(-1)


def attend_from_sequence(
    queries: Tensor,
    keys: Tensor,
    frames: Tensor,
    value_layer: Tensor,
    *,
    query_lengths: Tensor,
    key_lengths: Tensor,
    heads: int,
) -> Tensor:
    """queries [m, b * q, h * s], keys [m, b * k, h * s] and frames [m, b * k, f] to [m, b, h * s]."""
    rows = key_lengths.shape[1]
    if (queries.shape[1] // rows) * (keys.shape[1] // rows) > MOST_PAIRS:
        values = torch.baddbmm(value_layer[:, -1:], frames, value_layer[:, :-1])
        return mean_of_frames(_fused_attention(queries, keys, values, key_lengths, heads), lengths=query_lengths)
    weights = attention_weights(queries, keys, key_lengths=key_lengths, heads=heads)
    pooled = (weights * _mean_weights(query_lengths, weights.shape[3])[:, :, None, :, None]).sum(3)
    return _values(pooled, _by_row(frames, key_lengths), value_layer)


def attend_from_vector(
    queries: Tensor, key_layer: Tensor, frames: Tensor, value_layer: Tensor, *, key_lengths: Tensor, heads: int
) -> Tensor:
    """queries [m, b, h * s] and frames [m, b * k, f] to [m, b, h * s].

    The query goes back through the key layer, so no key is ever computed. The key's bias would add the same to
    every score, which the softmax ignores.
    """
    queries, frames = queries.unflatten(-1, (heads, -1)), _by_row(frames, key_lengths)
    probes = torch.einsum("mbhs,mfhs->mbhf", queries, key_layer[:, :-1].unflatten(-1, (heads, -1)))
    padding = _padding_penalty(key_lengths, frames.shape[2])[:, :, None]
    weights = torch.add(padding, probes @ frames.mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)
    return _values(weights, frames, value_layer)


def _fused_attention(queries: Tensor, keys: Tensor, values: Tensor, key_lengths: Tensor, heads: int) -> Tensor:
    """Every query's output, [m, b * q, h * s], in memory that grows with the frames and not with their square."""
    by_head = [
        _by_row(part, key_lengths).flatten(0, 1).unflatten(-1, (heads, -1)).transpose(1, 2)
        for part in (queries, keys, values)
    ]
    padding = _padding_penalty(key_lengths, by_head[1].shape[2]).flatten(0, 1)[:, None, None].to(queries.dtype)
    answers = torch.nn.functional.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2], padding)
    return answers.transpose(1, 2).reshape(queries.shape)


def _values(weights: Tensor, frames: Tensor, layer: Tensor) -> Tensor:
    """weights [m, b, h, k] and frames [m, b, k, f] to [m, b, h * s]."""
    pooled = torch.nn.functional.pad(weights @ frames, (0, 1), value=1.0)
    return torch.einsum("mbhf,mfhs->mbhs", pooled, layer.unflatten(-1, (weights.shape[2], -1))).flatten(2)


def _by_row(frames: Tensor, lengths: Tensor) -> Tensor:
    return torch.unflatten(frames, 1, (lengths.shape[1], -1))


def _is_frame(lengths: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=lengths.device) < lengths


def _mean_weights(lengths: Tensor, count: int) -> Tensor:
    return _is_frame(lengths, count) / lengths.clamp(min=1)


def _padding_penalty(lengths: Tensor, count: int) -> Tensor:
    return ~_is_frame(lengths, count) * MASKED
