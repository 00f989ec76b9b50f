"""What the sources of features share."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip, FaultError
from flocktune.trainer.corpora.files import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from flocktune.trainer.data.columns import shorten

_MEDIA_SUFFIX = re.compile(f"({'|'.join(map(re.escape, AUDIO_SUFFIXES + VIDEO_SUFFIXES))})$", re.IGNORECASE)


class Ids:
    """Matches a clip's id to the name that another tool gave it, which is often its file's.

    A name equal to the id comes first. Else quotes, a media file's suffix and the folders above it don't count.
    """

    def __init__(self, names: Iterable[str], are_paths: bool = False) -> None:
        self.names = dict.fromkeys(names)
        self._aliases: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            unquoted = name[1:-1].strip() if len(name) > 1 and name[0] == name[-1] == "'" else name
            stem = _MEDIA_SUFFIX.sub("", unquoted)
            # A merged manifest's `ravdess/01` is no path, and not the clip `01`.
            parts = re.split(r"[/\\]", stem) if are_paths or stem != unquoted else [stem]
            for alias in {unquoted, *("/".join(parts[first:]) for first in range(len(parts)))} - {name}:
                self._aliases[alias].append(name)

    def match(self, clip_id: str) -> str | None:
        for wanted in (clip_id, _MEDIA_SUFFIX.sub("", clip_id)):
            if wanted in self.names:
                return wanted
            if len(names := self._aliases.get(wanted, [])) > 1:
                raise FaultError("ambiguous id", f"{clip_id!r} could be any of {shorten(names, 3)}")
            if names:
                return names[0]
        return None


class FeatureSource(ABC):
    """Its attributes are known once a clip has been found."""

    ids: Ids
    names: Sequence[str] = ()  # of the features, where each has a column
    bookkeeping: Sequence[str] = ()  # the columns that were left out, such as the frame's number
    rows_are_frames = False  # each row of the sheet is a frame; if no clip has two, they are read as vectors
    may_be_padded = True  # false where each frame has its time
    has_own_lengths = False  # its lengths can't be those of other sequences in the same file

    @abstractmethod
    def find(self, clip: Clip) -> NDArray[Any] | None:
        """None if it has nothing for the clip. Raises ValueError for damaged data, and FaultError for unusable."""

    def length(self, clip: Clip) -> float | None:
        """What the source's array or column of lengths has for a found clip. It may not count frames."""
        return None

    def close(self) -> None:  # noqa: B027
        """For a source that holds a file open."""


class FolderSource(FeatureSource):
    """A folder with a file for each clip, at any depth, named by its id."""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self._files = {file.relative_to(path).with_suffix("").as_posix(): file for file in files}
        self.ids = Ids(self._files, are_paths=True)

    def _file(self, clip: Clip) -> Path | None:
        return self._files[name] if (name := self.ids.match(clip.id)) else None
