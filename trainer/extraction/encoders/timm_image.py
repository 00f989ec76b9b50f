"""A timm model, such as EfficientNet: its pooled features of each face."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import FaceStep
from flocktune.trainer.extraction.encoders.loading import check_layer, encode_crops, speed_up_linear_layers


class Encoder:
    def __init__(self, step: FaceStep, folder: Path, device: torch.device) -> None:
        self._layer, self._device, self._dtype = step.layer, device, getattr(torch, step.precision)
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        check_layer(step.layer, 0, len(model.feature_info) - 1)
        self._model = model.to(device, self._dtype, memory_format=torch.channels_last)
        speed_up_linear_layers(self._model)
        self._mean, self._deviation = (
            255 * torch.tensor(model.pretrained_cfg[name], device=device).view(3, 1, 1) for name in ("mean", "std")
        )

    def __call__(self, inputs: Sequence[NDArray[np.uint8]]) -> list[Features]:
        return encode_crops(inputs, self._encode, self._device)

    def _encode(self, crops: torch.Tensor) -> torch.Tensor:
        pixels = ((crops - self._mean) / self._deviation).to(self._dtype)
        features: torch.Tensor
        if self._layer is None:
            features = self._model.forward_head(self._model.forward_features(pixels), pre_logits=True)
            return features
        (features,) = self._model.forward_intermediates(
            pixels, indices=[self._layer], stop_early=True, intermediates_only=True
        )
        return features.mean(dim=(2, 3))
