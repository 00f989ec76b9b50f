"""A transformers text model, such as BERT: a frame for each token."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoTokenizer

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import TextStep
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.encoders.loading import HiddenStates, to_features


class Encoder:
    def __init__(self, step: TextStep, folder: Path, device: torch.device) -> None:
        self._states = HiddenStates(step, folder, device, "input_ids")
        self._tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right", trust_remote_code=False)
        if len(self._tokenizer) <= len(self._tokenizer.all_special_tokens):  # every word would be unknown
            raise DataError("it has no tokenizer; save one into the same folder")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._max_tokens = min(step.max_tokens, self._tokenizer.model_max_length)

    def __call__(self, inputs: Sequence[str]) -> list[Features]:
        tokens = self._tokenizer(
            list(inputs), padding=True, truncation=True, max_length=self._max_tokens, return_tensors="pt"
        )
        lengths = tokens["attention_mask"].sum(dim=1).tolist()
        return [to_features(states[:length]) for states, length in zip(self._states(tokens), lengths, strict=True)]
