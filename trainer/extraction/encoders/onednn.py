"""Runs a frozen model's linear layers on oneDNN. On AMD processors torch's default, MKL, is half as fast."""

import platform

import torch
from torch import nn


class _OneDnnLinear(nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs


def speed_up_linear_layers(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = _OneDnnLinear
