"""What is done around an encoder: a waveform or a transcript is cleaned before it, and its frames are pooled after."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import FaultError, Features
from flocktune.trainer.corpora.files import repair_text
from flocktune.trainer.data.recipe import SpeechStep, Step, TextStep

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


def finite_or_missing(values: NDArray[Any]) -> Features:
    """As float32, with NaN for whatever is infinite or too large for it."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(np.float32)
    return np.where(np.isfinite(narrowed), narrowed, np.float32(np.nan))


def pool(values: Features, step: Step) -> Features:
    """Average pooling over time to at most `step.frames` frames, ignoring NaN. A vector stays as it is."""
    if (values := finite_or_missing(values)).ndim == 1:
        return values
    count = min(step.frames, len(values))
    starts = np.arange(count) * len(values) // count
    known = ~np.isnan(values)
    totals = np.add.reduceat(known, starts, dtype=np.float64)

    def mean(terms: NDArray[Any]) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):  # a window with nothing known is missing
            return np.asarray(np.add.reduceat(np.where(known, terms, 0), starts, dtype=np.float64) / totals)

    pooled = mean(values)
    if step.pool == "mean_std":
        deviations = values - np.repeat(pooled, np.diff([*starts, len(values)]), axis=0)
        pooled = np.hstack([pooled, np.sqrt(mean(np.square(deviations)))])
    return finite_or_missing(pooled[0] if step.frames == 1 else pooled)
