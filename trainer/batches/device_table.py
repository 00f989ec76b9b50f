"""The feature table as torch sees it: copied to the GPU where it fits, else read through its memory map."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flocktune.trainer.batches.batch import Batch
from flocktune.trainer.compute.gpu import available_bytes, has_kernels
from flocktune.trainer.data.table import BLANK_FRAME, FeatureTable, Rows
from flocktune.trainer.settings import PAPERS_CLIP

GPU_SHARE = 0.4
_VALUES_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class Scaling:
    """x becomes (x - mean) * factor, within ±clip. Each modality has tensors [features] or [members, 1, features]."""

    means: list[Tensor]
    factors: list[Tensor]
    clip: float = PAPERS_CLIP

    @classmethod
    def stack(cls, members: list[Scaling]) -> Scaling:
        def stacked(per_member: list[list[Tensor]]) -> list[Tensor]:
            return [torch.stack(parts).unsqueeze(1) for parts in zip(*per_member, strict=True)]

        return cls(stacked([one.means for one in members]), stacked([one.factors for one in members]), members[0].clip)

    def to(self, device: torch.device) -> Scaling:
        return Scaling([each.to(device) for each in self.means], [each.to(device) for each in self.factors], self.clip)


def to_device(values: Tensor | NDArray[np.generic], device: torch.device) -> Tensor:
    """Copies to the device without making the host wait for it."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and not tensor.is_cuda:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


class DeviceTable:
    def __init__(self, table: FeatureTable, device: torch.device) -> None:
        self.device = device
        self.shapes = tuple(modality.shape for modality in table)
        self.lengths = np.array([modality.lengths() for modality in table])  # [modalities, rows]
        size = sum(modality.values.nbytes for modality in table)
        resident = device.type == "cuda" and size <= GPU_SHARE * available_bytes(device)
        self.storage = device if resident else torch.device("cpu")  # the device that holds the table
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # and is never written
            self._values = [torch.from_numpy(modality.values).to(self.storage) for modality in table]
            self._starts = [torch.from_numpy(modality.offsets).to(self.storage) for modality in table]
        self._lengths = torch.from_numpy(self.lengths).to(self.storage)

    def fill(self, batch: Batch, rows: Tensor, scaling: Scaling) -> None:
        """Loads `rows` (on `storage`, member after member). A missing value becomes 0, which is the mean."""
        lengths = self._lengths[:, rows]
        batch.lengths.copy_(to_device(lengths.T.contiguous(), self.device).view(batch.lengths.shape))
        for index, inputs in enumerate(batch.inputs):
            if has_kernels(self.storage):
                from flocktune.trainer.batches.fill_kernel import fill_frames

                modality = self._values[index], self._starts[index], self._lengths[index]
                own = scaling.means[index], scaling.factors[index]
                fill_frames(inputs[..., :-1], modality, rows, own, scaling.clip)
                continue
            steps = torch.arange(batch.frames[index], device=self.storage)
            places = self._starts[index][rows].unsqueeze(1) + steps
            places.masked_fill_(steps >= lengths[index].unsqueeze(1), BLANK_FRAME)
            values = to_device(self._values[index].index_select(0, places.view(-1)), self.device)
            values = values.view(*inputs.shape[:2], -1).sub_(scaling.means[index]).mul_(scaling.factors[index])
            torch.clamp(values.nan_to_num_(0.0), -scaling.clip, scaling.clip, out=inputs[..., :-1])

    def fit_scaling(self, rows: Rows, clip: float = PAPERS_CLIP) -> Scaling:
        """To mean 0 and deviation 1 over the frames of `rows`. A feature that is constant there is ignored."""
        means, factors = zip(*(self._fit(index, rows) for index in range(len(self.shapes))), strict=True)
        return Scaling(list(means), list(factors), clip)

    def _fit(self, index: int, rows: Rows) -> tuple[Tensor, Tensor]:
        features = self.shapes[index].features
        stored_rows = to_device(rows, self.storage)
        lengths = self._lengths[index, stored_rows]
        jumps = self._starts[index][stored_rows] - (lengths.cumsum(0) - lengths)
        places = jumps.repeat_interleave(lengths)
        places += torch.arange(len(places), device=self.storage)

        # Chunks are merged by Chan's formula: a plain sum of squares loses a small deviation around a large mean.
        count, mean, squares = torch.zeros(3, features, dtype=torch.float64, device=self.device)
        for chunk in places.split(max(1, _VALUES_PER_CHUNK // features)):
            values = to_device(self._values[index].index_select(0, chunk), self.device).double()
            chunk_count = len(values) - values.isnan().sum(0)
            chunk_mean = values.nansum(0) / chunk_count.clamp(min=1)
            shift, share = chunk_mean - mean, chunk_count / (count + chunk_count).clamp(min=1)
            squares = squares + values.sub_(chunk_mean).square_().nansum(0) + shift.square() * count * share
            count, mean = count + chunk_count, mean + shift * share
        deviation = (squares / count.clamp(min=1)).sqrt()
        return mean.float(), torch.where(deviation > 1e-30, 1 / deviation, 0).float()
