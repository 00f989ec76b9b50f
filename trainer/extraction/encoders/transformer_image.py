"""A transformers vision model, such as ViT: the class token of each face, or without one, its mean feature."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoImageProcessor

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import FaceStep
from flocktune.trainer.extraction.encoders.loading import HiddenStates, encode_crops


class Encoder:
    def __init__(self, step: FaceStep, folder: Path, device: torch.device) -> None:
        self._device = device
        self._states = HiddenStates(step, folder, device, "pixel_values")
        self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        names = (name for name, _ in self._states.model.named_parameters())
        self._has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)

    def __call__(self, inputs: Sequence[NDArray[np.uint8]]) -> list[Features]:
        return encode_crops(inputs, self._encode, self._device)

    def _encode(self, crops: torch.Tensor) -> torch.Tensor:
        states = self._states(self._processor(crops, return_tensors="pt", input_data_format="channels_first"))
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self._has_class_token else states.mean(dim=1)
