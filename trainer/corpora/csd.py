"""The CMU multimodal SDK's `.csd` files: HDF5, with timed rows of features for each whole video."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.media import require_media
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
