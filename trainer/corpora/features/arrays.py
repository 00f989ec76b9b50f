"""Features in an .npz or a folder of .npy files, which are never unpickled."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile as Archive
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.base import FeatureSource, FolderSource, Ids
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.data.padding import length_columns
from flocktune.trainer.data.recipe import JoinStep
from flocktune.trainer.errors import DataError

MAX_ARRAY_BYTES = 16 << 30
DAMAGE = (OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


class NpzFile(FeatureSource):
    """An array of ids beside arrays with a row for each; or an array for each clip, named by its id."""

    def __init__(self, path: Path, step: JoinStep) -> None:
        self._path = path
        self._stacked: NDArray[Any] | None = None
        self._lengths: NDArray[Any] | None = None
        try:
            self._archive: Archive[Any] = Archive(path.open("rb"), own_fid=True, allow_pickle=False)
            self._rows = dict.fromkeys(self._archive.files, 0)
            if step.key in self._rows:
                self._read_stacked(step)
            elif step.key != JoinStep.key or step.columns is not None:
                raise DataError(f"{path}: has no array of ids named {step.key!r}, only {shorten([*self._rows])}")
        except DataError:
            raise
        except (ValueError, *DAMAGE) as error:
            raise DataError(f"{path}: can't be read as .npz arrays of numbers or fixed-width text: {error}") from None
        self.ids = Ids(self._rows)

    def _read_stacked(self, step: JoinStep) -> None:
        others = [name for name in self._archive.files if name != step.key]
        counts = {lengths for name in others for lengths in length_columns(name, others)}
        features = [name for name in others if name == "frames" or name not in counts]
        name = step.columns or (features[0] if len(features) == 1 else None)
        if name is None or name not in others:
            raise DataError(f"{self._path}: has the arrays {shorten(others)}; choose one with --set NAME.columns=ARRAY")
        ids = [text.strip() for text in self._load(step.key).astype(str).ravel().tolist()]
        self._stacked = self._load(name)
        if self._stacked.shape[:1] != (len(ids),):
            raise DataError(f"{self._path}: has {len(ids)} ids, but {name!r} has the shape {self._stacked.shape}")
        self._rows = {clip_id: row for row, clip_id in enumerate(ids)}
        if len(self._rows) < len(ids):
            raise DataError(f"{self._path}: the id {Counter(ids).most_common(1)[0][0]!r} has more than one row")
        if self._stacked.ndim > 2:
            self._read_lengths(length_columns(name, others, alone=len(features) == 1))

    def _read_lengths(self, candidates: dict[str, bool]) -> None:
        for name, are_own in candidates.items():
            try:
                lengths = self._load(name)
            except ValueError:  # an array of objects
                continue
            if lengths.dtype.kind in "iuf" and lengths.size == len(self._rows):
                self._lengths, self.has_own_lengths = lengths.ravel(), are_own
                return
            if are_own and lengths.squeeze().ndim == 1:  # one `seq_len` may stand for the whole file
                raise DataError(f"{self._path}: {name!r} must hold a number for each of the {len(self._rows)} ids")

    def _load(self, name: str) -> NDArray[Any]:
        try:
            size = self._archive.zip.getinfo(f"{name}.npy").file_size  # type: ignore[union-attr]
        except KeyError:
            raise ValueError(f"{name!r} is not an array") from None
        if size > MAX_ARRAY_BYTES:
            raise DataError(f"{self._path}: {name!r} is over {MAX_ARRAY_BYTES >> 30} GiB; save an array for each clip")
        return np.asarray(self._archive[name])

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if (name := self.ids.match(clip.id)) is None:
            return None
        try:
            return self._load(name) if self._stacked is None else np.asarray(self._stacked[self._rows[name]])
        except DAMAGE as error:
            raise ValueError(str(error)) from error

    def length(self, clip: Clip) -> float | None:
        return None if self._lengths is None else float(self._lengths[self._rows[self.ids.match(clip.id) or ""]])

    def close(self) -> None:
        self._archive.close()


class NpyFolder(FolderSource):
    def find(self, clip: Clip) -> NDArray[Any] | None:
        try:
            return np.asarray(np.lib.format.open_memmap(file, "r")) if (file := self._file(clip)) else None
        except DAMAGE as error:
            raise ValueError(str(error)) from error
