"""ECMAF: projections, attention between each pair of modalities, a weighted sum, and a classifier (Eqs. 6-23)."""

import itertools
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from flocktune.trainer.compute.tape import Node, Tape, Term
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.models.attention import (
    MOST_PAIRS,
    attend_from_vector,
    attention_weights,
    record_attention,
    record_mean,
)
from flocktune.trainer.models.layers import learned_weights
from flocktune.trainer.models.network import Inputs, Network
from flocktune.trainer.settings import ModelSettings

Factors = dict[tuple[int, int], Node]  # by (asker, source); a modality's own term is (source, source)


class Projection:
    """A modality's projection into the shared space (Eqs. 6-8): H = frames @ pending, or frames if none is pending.

    Layers that follow a narrow input are cheaper to multiply into the projection's few rows than to apply to every
    frame of a batch. Both orders give the same function and the same gradients.
    """

    def __init__(self, tape: Tape, features: Node, weight: Node, layers_on_frames: int, layers_on_pooled: int) -> None:
        """The counts are of the layers that will follow, and only guide the choice of order."""
        self._tape = tape
        frames, (narrow, width) = features.value.shape[1], weight.value.shape[1:]
        # Multiplications / width. A layer costs three products a step, or two if its input needs no gradient.
        direct = 2 * frames * narrow + 3 * layers_on_frames * frames * width
        folded = 3 * (layers_on_frames + layers_on_pooled) * narrow * width + 2 * layers_on_frames * frames * narrow
        fold = narrow < frames and folded < direct
        self.frames = features if fold else tape.linear(features, weight)
        self.pending = weight if fold else None
        if fold and layers_on_frames + layers_on_pooled:
            tape.as_map(weight)

    def layer(self, first: Node, *rest: Node) -> Node:
        """The one layer that takes `frames` where the given ones would take H."""
        combined = first if self.pending is None else self._tape.linear(self.pending, first)
        for weight in rest:
            combined = self._tape.linear(combined, weight)
        return combined

    def through(self, *weights: Node) -> Node:
        """H after the given layers."""
        if self.pending is not None:
            return self._tape.linear(self.frames, self.layer(*weights) if weights else self.pending)
        result = self.frames
        for weight in weights:
            result = self._tape.linear(result, weight)
        return result


class Model(Network):
    """Putting Eqs. 14-16 into Eq. 18 gives the sum that is computed here:

        fused = Σ w_i · mean(H_i) + Σ (w_i + w_j) · mean(A_ij), over the pairs i < j, the asker i and the source j.

    The asker gives the queries, and the source the keys and values.
    A term is zero in a row that lacks one of its modalities.
    """

    dropout_layers = 2

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__(settings, shapes, classes)
        self._pairs = list(itertools.combinations(range(len(shapes)), 2)) if settings.attention else []
        self._learns_weights = settings.learn_weights

    def layers(self) -> dict[str, tuple[int, int]]:
        width = self.width
        inner = self.heads * -(-width // self.heads)
        layers = {f"projection.{index}": (shape.features, width) for index, shape in enumerate(self.shapes)}
        for asker, source in self._pairs:
            # With a single key the softmax is 1 whatever the query, so only the value and output layers exist.
            roles = ("query", "key", "value") if self.shapes[source].sequence else ("value",)
            layers |= {f"attention.{asker}.{source}.{role}": (width, inner) for role in roles}
            layers[f"attention.{asker}.{source}.output"] = (inner, width)
        if self._learns_weights:
            layers["fusion"] = (0, len(self.shapes))
        return layers | {"dense.0": (width, width), "dense.1": (width, width), "classifier": (width, self.classes)}

    def constants(self, settings: ModelSettings) -> list[float]:
        """The factor of each modality's term, then of each pair's."""
        weights = settings.fusion_weights(tuple(shape.name for shape in self.shapes))
        return weights + [weights[asker] + weights[source] for asker, source in self._pairs]

    def activations_per_row(self, frames: Sequence[int]) -> int:
        floats = self.width * (10 + 3 * sum(frames) + 4 * len(self._pairs)) + 2 * self.classes
        for asker, source in self._pairs:
            if self.shapes[source].sequence:
                floats += 4 * self.width * (frames[asker] + frames[source] + self.heads)
                floats += 4 * self.heads * min(frames[asker] * frames[source], MOST_PAIRS)
        return floats

    def record(self, tape: Tape, inputs: Inputs) -> Node:
        projections = [self._project(tape, inputs, index) for index in range(len(self.shapes))]
        factors = self._factors(tape, inputs)
        terms: list[Term] = []
        for source, shape in enumerate(self.shapes):
            record_terms = self._sequence_terms if shape.sequence else self._vector_terms
            terms += record_terms(tape, inputs, projections, factors, source)
        hidden = tape.weighted_sum(terms)
        for index, mask in enumerate(inputs.dropout_masks):
            hidden = tape.relu_dropout(tape.linear(hidden, inputs.weights[f"dense.{index}"]), mask)
        return tape.logits(hidden, inputs.weights["classifier"])

    def attention_maps(self, tape: Tape, inputs: Inputs) -> dict[tuple[str, str], Tensor]:
        maps = {}
        for asker, source in self._pairs:
            if self.shapes[source].sequence:
                query, key = _attention_layers(inputs, asker, source, "query", "key")
                queries = self._project(tape, inputs, asker).through(query)
                keys = self._project(tape, inputs, source).through(key)
                maps[self.shapes[asker].name, self.shapes[source].name] = attention_weights(
                    queries.value, keys.value, key_lengths=inputs.lengths[..., source, None], heads=self.heads
                )
        return maps

    def _askers(self, index: int) -> list[int]:
        return [asker for asker, source in self._pairs if source == index]

    def _project(self, tape: Tape, inputs: Inputs, index: int) -> Projection:
        queries = sum(self.shapes[source].sequence for asker, source in self._pairs if asker == index)
        askers = self._askers(index)
        if self.shapes[index].sequence:
            keys = sum(self.shapes[asker].sequence for asker in askers)
            on_frames, on_pooled = queries + keys, 2 * len(askers) - keys
        else:
            on_frames, on_pooled = queries + 2 * len(askers), 0
        return Projection(tape, inputs.features[index], inputs.weights[f"projection.{index}"], on_frames, on_pooled)

    def _factors(self, tape: Tape, inputs: Inputs) -> Factors:
        keys = [(index, index) for index in range(len(self.shapes))] + self._pairs
        factors = Node(inputs.constants.unsqueeze(1))
        if self._learns_weights:
            count = len(self.shapes)
            membership = inputs.constants.new_tensor([[index in key for key in keys] for index in range(count)])
            factors = tape.apply(
                lambda constants, shifts: learned_weights(constants[..., :count], shifts) @ membership,
                factors,
                inputs.weights["fusion"],
            )
        if not inputs.complete:
            askers, sources = inputs.constants.new_tensor(keys).long().T

            def where_present(lengths: Tensor, constants: Tensor) -> Tensor:
                return (lengths.index_select(2, askers) * lengths.index_select(2, sources) > 0) * constants

            factors = tape.apply(where_present, Node(inputs.lengths), factors)
        return dict(zip(keys, factors.columns(), strict=True))

    def _vector_terms(
        self, tape: Tape, inputs: Inputs, projections: list[Projection], factors: Factors, source: int
    ) -> list[Term]:
        """H and the attention outputs of a modality that is a single vector: all linear in it."""
        projection = projections[source]
        paths = [
            (_attention_layers(inputs, asker, source, "value", "output"), factors[asker, source])
            for asker in self._askers(source)
        ]
        if projection.pending is not None and inputs.complete and paths:
            # With the same factors in every row, the paths add up to one narrow layer.
            layers = [(projection.layer(*weights), factor) for weights, factor in paths]
            layer = tape.weighted_sum([(projection.pending, factors[source, source]), *layers])
            return [(tape.linear(projection.frames, layer), Node(layer.value.new_ones(1, 1, 1)))]
        return [(projection.through(*weights), factor) for weights, factor in [([], factors[source, source]), *paths]]

    def _sequence_terms(
        self, tape: Tape, inputs: Inputs, projections: list[Projection], factors: Factors, source: int
    ) -> list[Term]:
        """The mean of H and of each attention output of a modality that is a sequence."""
        projection, lengths = projections[source], inputs.lengths.split(1, dim=2)
        mean = record_mean(tape, projection.frames, lengths[source])
        terms = [
            (mean if projection.pending is None else tape.linear(mean, projection.pending), factors[source, source])
        ]
        for asker in self._askers(source):
            query, key, value, output = _attention_layers(inputs, asker, source, "query", "key", "value", "output")
            keys = projection.through(key) if self.shapes[asker].sequence else projection.layer(key)
            operands = projections[asker].through(query), keys, projection.frames, projection.layer(value)
            if self.shapes[asker].sequence:
                heads = record_attention(tape, *operands, (lengths[asker], lengths[source]), self.heads)
            else:
                attend = partial(attend_from_vector, key_lengths=lengths[source], heads=self.heads)
                heads = tape.apply(attend, *operands)
            terms.append((tape.linear(heads, output), factors[asker, source]))
        return terms


def _attention_layers(inputs: Inputs, asker: int, source: int, *roles: str) -> list[Node]:
    return [inputs.weights[f"attention.{asker}.{source}.{role}"] for role in roles]
