"""Features in NumPy's files, which are never unpickled."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile as Archive
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.base import Selection
from flocktune.trainer.corpora.readers.base import walk
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.errors import DataError

MAX_ARRAY_BYTES = 16 << 30
_DAMAGE = (OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


class NpyFolder:
    """`<id>.npy` for each clip, in the folder or below it."""

    def __init__(self, path: Path) -> None:
        files = list(walk(path, ".npy"))
        if not files:
            raise DataError(f"{path}: the folder has no .npy files")
        self._stems = Counter(file.stem for file in files)
        self._files = {file.stem: file for file in files if self._stems[file.stem] == 1}
        self._files |= {file.relative_to(path).with_suffix("").as_posix(): file for file in files}

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if clip.id not in self._files:
            if self._stems[clip.id]:
                raise ValueError(f"{self._stems[clip.id]} folders have a {clip.id}.npy")
            return None
        try:
            return np.asarray(np.lib.format.open_memmap(self._files[clip.id], "r"))
        except _DAMAGE as error:
            raise ValueError(str(error)) from error

    def example_id(self) -> str:
        return next(iter(self._files))

    def close(self) -> None:
        self._files.clear()


class NpzFile:
    """An array of ids beside arrays with a row for each; or an array for each clip, named by its id."""

    def __init__(self, path: Path, selection: Selection) -> None:
        self._path = path
        self._stacked: NDArray[Any] | None = None
        try:
            self._archive: Archive[Any] = Archive(path.open("rb"), own_fid=True, allow_pickle=False)
            self._rows = dict.fromkeys(self._archive.files, 0)
            if selection.key in self._rows:
                self._read_stacked(selection)
            elif selection != Selection():
                raise DataError(f"{path}: has no array of ids named {selection.key!r}, only {shorten([*self._rows])}")
        except DataError:
            raise
        except (ValueError, *_DAMAGE) as error:
            raise DataError(f"{path}: can't be read as .npz arrays of numbers or fixed-width text: {error}") from None

    def _read_stacked(self, selection: Selection) -> None:
        others = [name for name in self._archive.files if name != selection.key]
        name = selection.columns or (others[0] if len(others) == 1 else None)
        if name is None or name not in others:
            raise DataError(f"{self._path}: has the arrays {shorten(others)}; choose one with --set NAME.columns=ARRAY")
        ids = [text.strip() for text in self._load(selection.key).astype(str).ravel().tolist()]
        self._stacked = self._load(name)
        if self._stacked.shape[:1] != (len(ids),):
            raise DataError(f"{self._path}: has {len(ids)} ids, but {name!r} has the shape {self._stacked.shape}")
        self._rows = {clip_id: row for row, clip_id in enumerate(ids)}
        if len(self._rows) < len(ids):
            raise DataError(f"{self._path}: the id {Counter(ids).most_common(1)[0][0]!r} has more than one row")

    def _load(self, name: str) -> NDArray[Any]:
        try:
            size = self._archive.zip.getinfo(f"{name}.npy").file_size  # type: ignore[union-attr]
        except KeyError:
            raise ValueError(f"{name!r} is not an array") from None
        if size > MAX_ARRAY_BYTES:
            raise DataError(f"{self._path}: {name!r} is over {MAX_ARRAY_BYTES >> 30} GiB; save an array for each clip")
        return np.asarray(self._archive[name])

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if clip.id not in self._rows:
            return None
        try:
            return self._load(clip.id) if self._stacked is None else np.asarray(self._stacked[self._rows[clip.id]])
        except _DAMAGE as error:
            raise ValueError(str(error)) from error

    def example_id(self) -> str:
        return next(iter(self._rows), "")

    def close(self) -> None:
        self._archive.close()
