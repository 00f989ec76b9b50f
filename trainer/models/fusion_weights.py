"""Fusion weights that gradient descent moves."""

from torch import Tensor


def learned_weights(start: Tensor, shifts: Tensor) -> Tensor:
    """They stay positive and sum to 1, and are `start` while the shifts are zero."""
    return (start.log() + shifts).softmax(-1)
