"""Tells a spectrogram from a sequence whose features have no order, such as embeddings or MFCCs."""

import numpy as np

from flocktune.trainer.data.table import Modality, Rows

_FEWEST_BANDS = 32  # with fewer, a row of landmarks could pass
_SAMPLE = 2048  # frames


def is_spectrogram(modality: Modality, rows: Rows) -> bool:
    """Whether, in these rows, neighbouring features move together, and far more closely than distant ones do."""
    bands, places = modality.shape.features, modality.frames_of(rows[:: 1 + len(rows) // _SAMPLE])[0]
    frames = modality.values[places[:: 1 + len(places) // _SAMPLE]]
    frames = frames[np.isfinite(frames).all(axis=1)].astype(np.float64)
    if bands < _FEWEST_BANDS or not len(frames):
        return False
    frames -= frames.mean(axis=0)
    frames /= np.maximum(frames.std(axis=0), np.finfo(np.float32).tiny)
    near, far = (np.median((frames[:, gap:] * frames[:, :-gap]).mean(axis=0)) for gap in (1, bands // 2))
    return bool(near > max(0.7, (1 + far) / 2))
