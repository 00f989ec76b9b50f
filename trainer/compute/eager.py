"""A tape that computes each operation at once and leaves the gradients to autograd."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from flocktune.trainer.compute.tape import Node, Tape, Term


class EagerTape(Tape):
    """It lets a network that is written for the tape be part of an ordinary module."""

    def __init__(self) -> None:
        super().__init__()
        self._maps: set[Node] = set()

    def linear(self, inputs: Node, weight: Node) -> Node:
        matrix, bias = weight.value.split([weight.value.shape[1] - 1, 1], dim=1)
        if inputs not in self._maps:
            return Node(torch.baddbmm(bias, inputs.value, matrix))
        bias_row_only = torch.nn.functional.pad(bias, (0, 0, inputs.value.shape[1] - 1, 0))
        return self.as_map(Node(torch.baddbmm(bias_row_only, inputs.value, matrix)))

    def logits(self, inputs: Node, weight: Node) -> Node:
        return self.linear(inputs, weight)

    def as_map(self, weight: Node) -> Node:
        self._maps.add(weight)
        return weight

    def weighted_sum(self, terms: Sequence[Term]) -> Node:
        first, *others = (node.value * factor.value for node, factor in terms)
        return Node(sum(others, first))

    def relu_dropout(self, node: Node, mask: Tensor | None) -> Node:
        return Node(node.value.relu() if mask is None else node.value.relu() * mask)

    def apply(self, function: Callable[..., Tensor], *inputs: Node) -> Node:
        return Node(function(*(node.value for node in inputs)))
