"""ECMAF's spectrogram: 128 mel bands in decibels, from windows of 25 ms every 10 ms."""

from collections.abc import Sequence

import librosa
import numpy as np

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import SpeechStep
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.processing import SAMPLE_RATE, Wave

_FFT_SIZE, _WINDOW, _HOP, _BANDS = 512, 400, 160, 128


class Encoder:
    def __init__(self, step: SpeechStep, folder: None, device: object) -> None:
        if step.layer is not None:
            raise DataError("a spectrogram has no layers")
        self._filters = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=_FFT_SIZE, n_mels=_BANDS)

    def __call__(self, inputs: Sequence[Wave]) -> list[Features]:
        spectra = (librosa.stft(wave, n_fft=_FFT_SIZE, win_length=_WINDOW, hop_length=_HOP) for wave in inputs)
        return [librosa.power_to_db(self._filters @ np.abs(spectrum) ** 2).T for spectrum in spectra]
