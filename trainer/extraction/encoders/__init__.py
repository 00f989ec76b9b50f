"""Frozen encoders. To add one, write a module with a class `Encoder`, and list it in ENCODERS."""

import json
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import EncoderStep

if TYPE_CHECKING:
    import torch


# Each clip's face crops, waveform or text to its frames, which don't depend on the other clips.
Encoder = Callable[[Sequence[Any]], list[Features]]

# The first that takes the step, given its model's config.json, is used.
ENCODERS: dict[str, Callable[[EncoderStep, dict[str, Any]], bool]] = {
    "timm_image": lambda step, config: step.kind == "face" and "architecture" in config,
    "transformer_image": lambda step, config: step.kind == "face",
    "log_mel": lambda step, config: step.kind == "speech" and step.encoder == "log-mel",
    "transformer_speech": lambda step, config: step.kind == "speech",
    "transformer_text": lambda step, config: step.kind == "text",
}


def load_encoder(step: EncoderStep, folder: Path | None, device: torch.device) -> Encoder:
    config = json.loads((folder / "config.json").read_bytes()) if folder else {}
    module = next(name for name, takes in ENCODERS.items() if takes(step, config))
    encoder: Encoder = import_module(f"{__name__}.{module}").Encoder(step, folder, device)
    return encoder
