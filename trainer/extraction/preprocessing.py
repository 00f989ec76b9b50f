"""Checks and cleans a waveform or a transcript before it is encoded."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import FaultError
from flocktune.trainer.corpora.files import repair_text
from flocktune.trainer.data.recipe import SpeechStep, TextStep

Wave = NDArray[np.float32]

SAMPLE_RATE = 16_000
_SHORTEST = 0.05  # seconds
_SILENCE = 2e-4  # from trough to peak: a few steps of 16-bit sound
_NOISE_SHARE = 0.1
_SPECTRAL_FLOOR = 0.05
_ANNOTATION = re.compile(r"\[[^\[\]]*\]")  # such as [LAUGHTER]
# What keyboards put for an apostrophe, and what is left of one that couldn't be decoded.
_APOSTROPHE = re.compile(r"(?<=\w)(?:[`\xb4\u2018\u02bc\u2032](?=\w)|\ufffd(?=(?i:[stmd]|re|ve|ll)\b))")


def prepare_wave(wave: Wave, step: SpeechStep) -> Wave:
    if len(wave) < _SHORTEST * SAMPLE_RATE:
        raise FaultError("too short", f"{len(wave) / SAMPLE_RATE:.3f} s of sound")
    if not np.isfinite(wave).all():
        raise FaultError("corrupt", "some samples are not finite")
    if np.ptp(wave) < _SILENCE:
        raise FaultError("silent")
    if step.denoise:
        wave = subtract_noise(wave)
    return wave / np.abs(wave).max() if step.normalize else wave


def subtract_noise(wave: Wave) -> Wave:
    """Boll's spectral subtraction. Clips often open with speech, so the quietest frames stand for the noise."""
    import librosa

    spectrum = librosa.stft(wave, n_fft=512, hop_length=128)
    magnitude = np.abs(spectrum)
    energy = np.square(magnitude).sum(axis=0)
    sounding = energy > 0  # padding says nothing about the noise
    quiet = sounding & (energy <= np.quantile(energy[sounding], _NOISE_SHARE))
    noise = magnitude[:, quiet].mean(axis=1, keepdims=True)
    gain = np.maximum(1 - noise / np.maximum(magnitude, 1e-12), _SPECTRAL_FLOOR)
    return np.asarray(librosa.istft(spectrum * gain, n_fft=512, hop_length=128, length=len(wave)), np.float32)


def prepare_text(text: str, step: TextStep) -> str:
    """Cleaning keeps the letters, digits and apostrophes of any script, in lower case."""
    text = repair_text(text)
    if step.clean:
        text = unicodedata.normalize("NFKC", _ANNOTATION.sub(" ", _APOSTROPHE.sub("'", text))).lower()
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        text = "".join(char if char == "'" or unicodedata.category(char)[0] in "LMN" else " " for char in text)
    if not text.replace("'", "").strip():
        raise FaultError("no words")
    return " ".join(text.split())
