"""Media files: how they are found in a folder, and the check for the `media` extra that decodes them."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from flocktune.trainer.errors import DataError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".m4a")  # the best first
VIDEO_SUFFIXES = (".flv", ".mp4", ".avi", ".mkv", ".mov", ".webm")


def require_media(purpose: str, *modules: str) -> None:
    if absent := [module for module in modules if find_spec(module) is None]:
        raise DataError(
            f"{purpose} needs the media extra (not installed: {', '.join(absent)}). "
            "In flocktune's folder, run: pip install '.[media]'"
        )


def walk(root: Path, *suffixes: str) -> Iterator[Path]:
    """The files with these suffixes, in a fixed order, through links, without hidden ones such as macOS's `._*`."""
    visited: set[str] = set()
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_raise):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and name.lower().endswith(suffixes):
                yield Path(folder, name)


def _raise(error: OSError) -> None:
    raise error


def by_stem(root: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """Of several files with one stem, the one whose suffix comes first."""
    found: dict[str, Path] = {}
    for path in sorted(walk(root, *suffixes), key=lambda path: suffixes.index(path.suffix.lower())):
        found.setdefault(path.stem, path)
    return found
