"""A member's random numbers. They follow from its seed and the epoch, not from its stack or from restarts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from flocktune.trainer.batches.augmentation import VARIANTS
from flocktune.trainer.data.table import Rows

MASK_STARTS = 4096


def generator(seed: int, epoch: int) -> np.random.Generator:
    """Epoch 0 draws the first weights."""
    return np.random.Generator(np.random.PCG64([epoch, int(seed) % 2**64]))


@contextmanager
def torch_stream(source: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Ordinary modules draw from torch's global stream. This seeds it from `source`, and then puts it back."""
    seed, gpus = int(source.integers(2**63)), [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@dataclass(frozen=True)
class EpochDraws:
    """Drawing a number for every unit of every row would cost as much as a small model's arithmetic. So an epoch
    draws one strip of keep-or-drop values, and each row's mask in each layer is a window at a random place in it.
    """

    order: Rows
    strip: NDArray[np.float32]  # 0 or 1 / (1 - rate)
    starts: NDArray[np.int32]  # [layers, rows], in the order of `order`
    picks: Rows  # likewise, each row's variant of the augmentations


def draw_epoch(seed: int, epoch: int, rows: Rows, dropout: float, layers: int, width: int) -> EpochDraws:
    source = generator(seed, epoch)
    kept = source.random(MASK_STARTS + width, np.float32) >= dropout
    return EpochDraws(
        order=source.permutation(rows),
        strip=kept * np.float32(1 / (1 - dropout)),
        starts=source.integers(MASK_STARTS, size=(layers, len(rows)), dtype=np.int32),
        picks=source.integers(VARIANTS, size=len(rows)),
    )
