"""What the pretrained encoders share."""

import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import EncoderStep
from flocktune.trainer.errors import DataError

_UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed", "num_batches_tracked")


def load_transformer(auto_class: Any, folder: Path, **options: Any) -> Any:
    from transformers.utils import logging

    logging.set_verbosity_error()  # it would list the task head's weights, which we leave behind on purpose
    logging.disable_progress_bar()
    model, loaded = auto_class.from_pretrained(
        folder, output_loading_info=True, trust_remote_code=False, dtype=torch.float32, **options
    )
    if absent := sorted(key for key in loaded["missing_keys"] if not any(part in key for part in _UNUSED_WEIGHTS)):
        raise DataError(f"its files lack {len(absent)} weights, such as {absent[0]}, which would be left random")
    return model.eval()


def check_layer(layer: int | None, first: int, last: int) -> None:
    if layer is not None and not first <= layer <= last:
        raise DataError(f"layer is {layer}, but its layers are {first} to {last}")


class HiddenStates:
    """A transformers model that gives the output of the step's layer."""

    def __init__(self, step: EncoderStep, folder: Path, device: torch.device, main_input: str) -> None:
        from transformers import AutoConfig, AutoModel

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self._layer, self._device, self._dtype = step.layer, device, getattr(torch, step.precision)
        if step.layer is not None and not hasattr(config, "depths"):
            check_layer(step.layer, 0, config.num_hidden_layers)
            # The later layers would be wasted. One is kept, since some models normalize their last one's output.
            config.num_hidden_layers = min(config.num_hidden_layers, step.layer + 1)
        self.model = load_transformer(AutoModel, folder, config=config).to(device, self._dtype)
        speed_up_linear_layers(self.model)
        if self.model.main_input_name != main_input:
            raise DataError(f"it takes {self.model.main_input_name}, and a {step.kind} encoder takes {main_input}")

    def __call__(self, inputs: Any) -> torch.Tensor:
        moved = {
            name: tensor.to(self._device, self._dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }
        outputs = self.model(**moved, output_hidden_states=self._layer is not None)
        if self._layer is not None:
            check_layer(self._layer, 0, len(outputs.hidden_states) - 1)
        states: torch.Tensor = outputs.last_hidden_state if self._layer is None else outputs.hidden_states[self._layer]
        return states


def to_features(tensor: torch.Tensor) -> Features:
    # A copy, or a slice would keep the whole batch's states alive.
    return tensor.to("cpu", torch.float32, copy=True).numpy()


def encode_crops(
    clips: Sequence[NDArray[np.uint8]], encode: Callable[[torch.Tensor], torch.Tensor], device: torch.device
) -> list[Features]:
    """`encode` takes bytes as [crops, RGB, height, width]. Batches run across clips."""
    # On a CPU, larger batches fall out of its cache.
    size = 4 if device.type == "cpu" else 128
    crops = torch.from_numpy(np.concatenate(clips))
    features = np.concatenate(
        [to_features(encode(batch.to(device).permute(0, 3, 1, 2))) for batch in crops.split(size)]
    )
    return np.split(features, np.cumsum([len(clip) for clip in clips])[:-1])


class _OneDnnLinear(nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs


def speed_up_linear_layers(model: nn.Module) -> None:
    """Runs a frozen model's linear layers on oneDNN. On AMD processors torch's default, MKL, is half as fast."""
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = _OneDnnLinear
