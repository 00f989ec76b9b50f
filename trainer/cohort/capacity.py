"""How many members to stack: enough to hide the fixed cost of a step, and no more.

A job in flight was chosen without the other members' results, so a search learns more from a smaller stack.
"""

import math
import os

import torch

from flocktune.trainer.batches.batch import floats_per_row
from flocktune.trainer.batches.feed import Feed
from flocktune.trainer.compute.gpu import available_bytes
from flocktune.trainer.models.building import build_module
from flocktune.trainer.models.network import Network
from flocktune.trainer.settings import ModelSettings, is_own_model

# Parameters, gradients, two moments, and room for a growing stack.
_COPIES_OF_PARAMETERS = 6
_COPIES_IN_A_MODULE = 4
# This many bytes fit a last-level cache, and make a step's call overhead about a tenth of its arithmetic.
_CPU_STACK_BYTES = 12 << 20
_MOST_ON_CPU = 16
# A step over this many bytes takes a GPU milliseconds, which hides the kernel launches.
_GPU_STACK_BYTES = 8 << 30
_GPU_MEMORY_SHARE = 0.5
_MOST_ON_GPU = 256


def member_bytes(network: Network, feed: Feed, batch_rows: int) -> int:
    per_row = network.activations_per_row(feed.frames) + 2 * floats_per_row(
        network.shapes, network.classes, feed.frames
    )
    return 4 * (_COPIES_OF_PARAMETERS * network.layout.size + batch_rows * per_row)


def module_bytes(settings: ModelSettings, feed: Feed) -> int:
    """A lower bound, from the parameters alone. A user's module may not be buildable without storage, so it gets 0."""
    if is_own_model(settings.name):
        return 0
    with torch.random.fork_rng([]), torch.device("meta"):
        module = build_module(settings, feed.table.shapes, feed.classes)
    return 4 * _COPIES_IN_A_MODULE * sum(parameter.numel() for parameter in module.parameters())


def device_bytes(device: torch.device) -> int:
    """The memory that stacks may draw on."""
    if device.type == "cuda":
        return available_bytes(device)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def stack_capacity(bytes_each: int, device: torch.device, memory: int) -> int:
    if device.type == "cuda":
        return max(1, min(_MOST_ON_GPU, int(min(_GPU_STACK_BYTES, _GPU_MEMORY_SHARE * memory) // bytes_each)))
    return min(_MOST_ON_CPU, math.ceil(_CPU_STACK_BYTES / bytes_each))


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator and cuBLAS raise a plain RuntimeError."""
    signs = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
