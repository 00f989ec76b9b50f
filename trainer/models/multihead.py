"""Multi-head attention for ordinary modules, and the way to see its weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from flocktune.trainer.batches.frames import Frames
from flocktune.trainer.models.attention import MASKED, MOST_PAIRS
from flocktune.trainer.models.layers import sinusoids

# By the modality of the queries (the asker) and that of the keys and values (the source):
# weights [rows, heads, queries, keys].
AttentionMaps = dict[tuple[str, str], Tensor]


class Attending(nn.Module):
    """A module that leaves its attention weights in `maps`, unless that is None."""

    maps: AttentionMaps | None = None


@contextmanager
def watching_attention(model: nn.Module) -> Iterator[dict[str, AttentionMaps]]:
    """The maps of each of the model's attending layers, by its name; a forward pass fills them."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Attending)}
    maps: dict[str, AttentionMaps] = {name: {} for name in layers}
    try:
        for name, layer in layers.items():
            layer.maps = maps[name]
        yield maps
    finally:
        for layer in layers.values():
            layer.maps = None


class Attention(Attending):
    """Each head has ceil(width / heads) units. Where the source is missing, the output is zero."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_size = heads, -(-width // heads)
        self.query, self.key, self.value = (nn.Linear(width, heads * self.head_size) for _ in range(3))
        self.output = nn.Linear(heads * self.head_size, width)

    def forward(self, asker: Frames, source: Frames) -> Tensor:
        values = self.value(source.values)
        # With a single key the softmax is 1 whatever the query.
        heads = values if values.shape[1] == 1 else self._attend(asker, source, values)
        answer: Tensor = self.output(heads).expand_as(asker.values)
        return answer * source.present.unsqueeze(2) if source.padded else answer

    def _attend(self, asker: Frames, source: Frames, values: Tensor) -> Tensor:
        queries, keys = self._by_head(self.query(asker.values)), self._by_head(self.key(source.values))
        penalty = ~source.mask[:, None, None] * MASKED if source.padded else None
        if self.maps is not None:
            biased, bias = self._queries_and_bias(queries, 0, keys.shape[2], penalty)
            scores = biased @ keys.mT * self.head_size**-0.5
            self.maps[asker.name, source.name] = (scores if bias is None else scores + bias).softmax(-1)
        return self._attention_outputs(queries, 0, keys, self._by_head(values), penalty).transpose(1, 2).flatten(2)

    def _attention_outputs(
        self, queries: Tensor, first: int, keys: Tensor, values: Tensor, penalty: Tensor | None
    ) -> Tensor:
        """For the queries from frame `first` on."""
        queries, bias = self._queries_and_bias(queries, first, keys.shape[2], penalty)
        return functional.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)

    def _queries_and_bias(
        self, queries: Tensor, first: int, keys: int, penalty: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The queries to multiply by the keys, and the bias to add to the scaled scores."""
        return queries, penalty

    def _by_head(self, values: Tensor) -> Tensor:
        """[rows, frames, heads * size] to [rows, heads, frames, size]."""
        return torch.unflatten(values, 2, (self.heads, self.head_size)).transpose(1, 2)


class RelativeAttention(Attention):
    """Self-attention with Transformer-XL's relative positional encoding."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.distance = nn.Linear(width, heads * self.head_size, bias=False)
        self.content_bias, self.distance_bias = (nn.Parameter(torch.zeros(heads, 1, self.head_size)) for _ in range(2))

    def _attention_outputs(
        self, queries: Tensor, first: int, keys: Tensor, values: Tensor, penalty: Tensor | None
    ) -> Tensor:
        """The bias has an entry for each pair, so long rows go in blocks, with gradient checkpointing."""
        answer, size = super()._attention_outputs, max(1, MOST_PAIRS // keys.shape[2])
        if queries.shape[2] <= size:
            return answer(queries, first, keys, values, penalty)
        blocks = [
            checkpoint(answer, block, first + index * size, keys, values, penalty, use_reentrant=False)
            for index, block in enumerate(queries.split(size, dim=2))
        ]
        return torch.cat(blocks, dim=2)

    def _queries_and_bias(
        self, queries: Tensor, first: int, keys: int, penalty: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        count = queries.shape[2]
        distances = torch.arange(first + count - 1, first - keys - 1, -1, device=queries.device)
        encoded = self._by_head(self.distance(sinusoids(distances, self.distance.in_features))[None])
        scores = (queries + self.distance_bias) @ (encoded.mT * self.head_size**-0.5)  # [.., count, count + keys]
        # The relative shift. Query i finds key j in column count - 1 - i + j. Rows one shorter line those columns up.
        bias = scores.flatten(2)[..., count - 1 : -1].unflatten(2, (count, count + keys - 1))[..., :keys]
        return queries + self.content_bias, bias if penalty is None else bias + penalty
