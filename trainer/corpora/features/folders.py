"""Features in a folder with a file for each clip, at any depth, named by its id."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.faults import FaultError
from flocktune.trainer.corpora.features.arrays import DAMAGE
from flocktune.trainer.corpora.features.base import FeatureSource, Ids, Selection
from flocktune.trainer.corpora.features.frames import FrameRows
from flocktune.trainer.corpora.features.layout import SheetLayout
from flocktune.trainer.corpora.sheets import read_rows
from flocktune.trainer.data.columns import shorten


class _Folder(FeatureSource):
    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self._files = {file.relative_to(path).with_suffix("").as_posix(): file for file in files}
        self.ids = Ids(self._files, are_paths=True)

    def _file(self, clip: Clip) -> Path | None:
        return self._files[name] if (name := self.ids.match(clip.id)) else None


class NpyFolder(_Folder):
    def find(self, clip: Clip) -> NDArray[Any] | None:
        try:
            return np.asarray(np.lib.format.open_memmap(file, "r")) if (file := self._file(clip)) else None
        except DAMAGE as error:
            raise ValueError(str(error)) from error


class SheetFolder(_Folder):
    """Each file has a row for each frame, as OpenFace writes them. The first that is read gives the columns' order."""

    rows_are_frames = True

    def __init__(self, path: Path, files: Sequence[Path], selection: Selection) -> None:
        super().__init__(path, files)
        self._selection = selection
        self._first = ""

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if not (file := self._file(clip)):
            return None
        rows = list(read_rows(file, [], exact_names=True))
        if not rows:
            return np.empty(0)
        layout = SheetLayout(rows[0], self._selection, holds_frames=True)
        if not self._first:
            self._first, self.names, self.bookkeeping = file.name, layout.names, layout.bookkeeping
        if odd := sorted(set(self.names) ^ set(layout.names)):
            raise FaultError("other columns", f"only one of {file.name} and {self._first} has {shorten(odd)}")
        frames = FrameRows(layout)
        for row in rows:
            frames.add(row)
        places = {name: place for place, name in enumerate(layout.names)}
        return frames.sequence(clip)[:, [places[name] for name in self.names]]
