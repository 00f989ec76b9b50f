"""The tape for a GPU with Triton: attention without autograd's copies, and products at sizes that suit cuBLAS."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from flocktune.trainer.compute.products import Operation, product
from flocktune.trainer.compute.tape import Node, Tape, with_zero_columns

# The attention kernel holds all the keys of one head. These many fit the shared memory of small GPUs too.
MOST_KEYS = MOST_HEAD_SIZE = 64
# A smaller layer's update takes less time than its launch.
_FEWEST_WEIGHTS_TO_DEFER = 1 << 16

View = Callable[[Tensor], Tensor]


class KernelTape(Tape):
    """Shapes: m members, b rows, h heads, s head size, q query frames, k key frames, f features of a frame."""

    def pooled_attention(self, queries: Node, keys: Node, lengths: tuple[Tensor, Tensor], heads: int) -> Node:
        """queries [m, b * q, h * s] and keys [m, b * k, h * s] to the mean query's weights, [m, b * h, k]."""
        from flocktune.trainer.compute.attention_kernel import pooled_weights

        members, rows, _ = lengths[0].shape
        by_row = partial(_by_row, rows)
        out = self._new_node((members, rows * heads, keys.value.shape[1] // rows), [queries, keys])
        kernel = partial(pooled_weights, by_row(queries.value), by_row(keys.value), lengths)
        self.operations.append(kernel(by_row(out.value)))

        def record_backward(gradient: Tensor) -> None:
            assert queries.gradient is not None and keys.gradient is not None and queries.uses == keys.uses == 1
            self.operations.append(kernel(by_row(gradient), (by_row(queries.gradient), by_row(keys.gradient))))

        self._on_backward(out, record_backward)
        return out

    def mix_frames(self, weights: Node, frames: Node, rows: int) -> Node:
        """weights [m, b * h, k] and frames [m, b * k, f] to [m, b * h, f]."""
        by_row = partial(_by_row, rows)
        out = self._new_node((*weights.value.shape[:2], frames.value.shape[2]), [weights, frames])
        self.operations.append(_grouped(by_row(weights.value), by_row(frames.value), by_row(out.value)))

        def record_backward(gradient: Tensor) -> None:
            self._accumulate_grouped(weights, by_row, by_row(gradient), by_row(frames.value).mT)
            self._accumulate_grouped(frames, by_row, by_row(weights.value).mT, by_row(gradient))

        self._on_backward(out, record_backward)
        return out

    def linear_by_head(self, inputs: Node, weight: Node, heads: int) -> Node:
        """inputs [m, b * h, f] and weight [m, f + 1, h * s] to [m, b, h * s]: each head has an input of its own."""
        assert inputs.extended is not None
        members, count, _ = inputs.value.shape
        rows_by_head, columns_by_head = partial(_rows_by_head, heads), partial(columns_by_group, heads)
        left, right = rows_by_head(inputs.extended), columns_by_head(weight.value)
        out = self._new_node((members, count // heads, weight.value.shape[2]), [inputs, weight])
        self.operations.append(_grouped(left, right, columns_by_head(out.value), bias=True))

        def record_backward(gradient: Tensor) -> None:
            self._accumulate_grouped(inputs, rows_by_head, columns_by_head(gradient), right[:, :, :-1].mT)
            if not self._defer_gradient(weight, left.mT, columns_by_head(gradient)):
                self._accumulate_grouped(weight, columns_by_head, left.mT, columns_by_head(gradient))

        self._on_backward(out, record_backward)
        return out

    def _forward_product(self, extended: Tensor, weight: Node, out: Tensor) -> Operation:
        if weight.padded is None:
            return super()._forward_product(extended, weight, out)
        return product(with_zero_columns(extended, weight.padded.shape[1]), weight.padded, out)

    def _accumulate_product(self, node: Node, left: Tensor, right: Tensor) -> None:
        if node.gradient is not None and node.gradient_written:
            self.operations.append(partial(node.gradient.baddbmm_, left, right))
        else:
            super()._accumulate_product(node, left, right)

    def _should_defer(self, left: Tensor, right: Tensor) -> bool:
        return math.prod(left.shape[1:-1]) * right.shape[-1] >= _FEWEST_WEIGHTS_TO_DEFER

    def _accumulate_grouped(self, node: Node, view: View, left: Tensor, right: Tensor) -> None:
        if node.gradient is not None:
            self.operations.append(_grouped(left, right, view(node.gradient), add=node.gradient_written))
            node.gradient_written = True


def columns_by_group(groups: int, tensor: Tensor) -> Tensor:
    return torch.unflatten(tensor, 2, (groups, -1)).transpose(1, 2)


def _rows_by_head(heads: int, tensor: Tensor) -> Tensor:
    return torch.unflatten(tensor, 1, (-1, heads)).transpose(1, 2)


def _by_row(rows: int, tensor: Tensor) -> Tensor:
    return torch.unflatten(tensor, 1, (rows, -1))


def _grouped(left: Tensor, right: Tensor, out: Tensor, add: bool = False, bias: bool = False) -> Operation:
    from flocktune.trainer.compute.product_kernel import grouped_product

    return grouped_product(left, right, out, add, bias)
