"""Features that cover whole recordings, cut by each clip's start and end."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.csd import CsdFile
from flocktune.trainer.corpora.features.base import FeatureSource, Ids


class CsdFeatures(FeatureSource):
    """The clip's `recording` column names the video; a row belongs to the clip that its middle falls in."""

    may_be_padded = False

    def __init__(self, path: Path) -> None:
        self._file = CsdFile(path)
        self.ids = Ids(sorted(self._file.videos))

    def find(self, clip: Clip) -> NDArray[Any] | None:
        video = clip.extra.get("recording") or clip.id
        if video not in self._file.videos:
            return None
        middles = self._file.intervals(video).mean(axis=1)
        rows = np.flatnonzero((middles >= (clip.start or 0)) & (middles < (clip.end or np.inf)))
        if not len(rows):
            return np.empty(0)
        features = self._file.features(video, slice(rows[0], rows[-1] + 1))
        if len(features) <= rows[-1] - rows[0]:
            raise ValueError(f"video {video!r} has fewer rows of features than intervals")
        return np.asarray(features[rows[np.argsort(middles[rows], kind="stable")] - rows[0]])

    def close(self) -> None:
        self._file.close()
