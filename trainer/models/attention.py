"""Multi-head attention (Eq. 10) of which only the mean over the queries is wanted.

The mean commutes with everything after the softmax, so the attention weights are pooled first, and the value layer
sees one pooled frame a head instead of every frame.

Shapes: m members, b rows, h heads, s head size, q query frames, k key frames, f features of a frame.
`lengths` are [m, b, 1]. A `layer` is [m, f + 1, h * s], its bias in the last row.
"""

import torch
from torch import Tensor

# Finite, so that a missing sequence gets uniform weights rather than NaN. Its result is multiplied by zero later.
MASKED = -1e30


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
