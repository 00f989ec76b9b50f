"""A transformers model of waveforms, such as wav2vec2, HuBERT or WavLM: a frame every 20 ms."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import AutoFeatureExtractor

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import SpeechStep
from flocktune.trainer.extraction.encoders.loading import HiddenStates, to_features
from flocktune.trainer.extraction.processing import SAMPLE_RATE, Wave

_BATCH_SAMPLES = 120 * SAMPLE_RATE


class Encoder:
    def __init__(self, step: SpeechStep, folder: Path, device: torch.device) -> None:
        self._states = HiddenStates(step, folder, device, "input_values")
        self._processor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        # wav2vec2-base normalizes over time, padding included, so only clips of one length can share a batch.
        self._can_pad = getattr(self._states.model.config, "feat_extract_norm", None) == "layer"
        self._most_padding = 0.0 if not self._can_pad else 0.1 if device.type == "cpu" else 1.0

    def __call__(self, inputs: Sequence[Wave]) -> list[Features]:
        features: dict[int, Features] = {}
        for batch in self._batches([len(wave) for wave in inputs]):
            waves = [inputs[index] for index in batch]
            padded = self._processor(
                waves, sampling_rate=SAMPLE_RATE, padding=True, return_attention_mask=self._can_pad, return_tensors="pt"
            )
            for index, wave, states in zip(batch, waves, self._states(padded), strict=True):
                frames = self._states.model._get_feat_extract_output_lengths(len(wave)) if self._can_pad else None
                features[index] = to_features(states[:frames])
        return [features[index] for index in range(len(inputs))]

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        batch: list[int] = []
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            too_uneven = batch and lengths[index] > lengths[batch[0]] * (1 + self._most_padding)
            if batch and (too_uneven or (len(batch) + 1) * lengths[index] > _BATCH_SAMPLES):
                yield batch
                batch = []
            batch.append(index)
        yield batch
