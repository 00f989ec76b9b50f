"""The CMU multimodal SDK's `.csd` files: HDF5, with timed rows of features for each whole video."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.base import FeatureSource, Ids
from flocktune.trainer.corpora.files import require_media
from flocktune.trainer.errors import DataError


class CsdFile:
    def __init__(self, path: Path) -> None:
        require_media(f"{path}: reading it", "h5py")
        import h5py

        self.path = path
        try:
            self._file = h5py.File(path, "r")
            self._videos = self._file[next(iter(self._file))]["data"]  # the root group's name varies
        except (OSError, KeyError, ValueError, StopIteration) as error:
            raise DataError(f"{path}: is not a whole .csd file: {error}") from None
        self.videos: set[str] = set(self._videos)

    def intervals(self, video: str) -> NDArray[np.float64]:
        return np.asarray(self._read(video, "intervals", slice(None)), np.float64).reshape(-1, 2)

    def features(self, video: str, rows: slice = slice(None)) -> NDArray[Any]:
        return self._read(video, "features", rows)

    def _read(self, video: str, name: str, rows: slice) -> NDArray[Any]:
        try:
            return np.asarray(self._videos[video][name][rows])
        except (OSError, KeyError, ValueError) as error:
            raise DataError(f"{self.path}: the {name} of video {video!r} can't be read: {error}") from None

    def close(self) -> None:
        self._file.close()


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
