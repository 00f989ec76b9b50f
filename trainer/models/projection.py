"""A modality's projection into the shared space (Eqs. 6-8), computed or left implicit, whichever is cheaper."""

from flocktune.trainer.compute.tape import Node, Tape


class Projection:
    """H = frames @ pending, or H = frames once nothing is pending.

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
