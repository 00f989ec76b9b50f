"""A corpus's files: finding the media and OpenPose's output, and reading text as people save it."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.errors import DataError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".m4a")  # the best first
VIDEO_SUFFIXES = (".flv", ".mp4", ".avi", ".mkv", ".mov", ".webm")

# Latin-1 has control codes where Windows-1252 has its quotes and dashes. Five bytes are unassigned in the latter.
_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}
_BYTES = {ord(char): byte for byte, char in _WINDOWS.items()}
# Python reads a byte that isn't UTF-8, in a command line or with `surrogateescape`, as a surrogate.
_MEANT = _WINDOWS | {0xDC00 + byte: char for byte, char in _WINDOWS.items()}
# The UTF-8 of U+2000 to U+203F, and of a control code, when it is read a byte at a time.
_SPLIT_UTF8 = re.compile(f"\xe2\N{EURO SIGN}[{''.join(_WINDOWS[byte] for byte in range(0x80, 0xC0))}]")
# Read as Windows-1252, a control code's second byte is punctuation, which may also follow a word in capitals.
_SPLIT_CONTROL = re.compile("\xc2(?=[\x80-\x9f\u2019])|(?<![A-Z])\xc2(?=[\u2018\u201c\u201d\u2026\u2013\u2014])")

# OpenPose writes a file for each frame, named `<video>_<12-digit frame>_keypoints.json`.
_FRAME_FILE = re.compile(r"(.*?)_?(\d+)_keypoints\.json")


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


def repair_text(text: str) -> str:
    """Undoes UTF-8 that was decoded as Latin-1 or Windows-1252, as in MELD's apostrophes. Other text is kept."""
    text = _SPLIT_CONTROL.sub("", text).translate(_MEANT)
    return _SPLIT_UTF8.sub(lambda match: match[0].translate(_BYTES).encode("latin-1").decode(), text)


def text_lines(path: Path) -> list[str]:
    """UTF-8, or as Notepad also saves text: UTF-16 with a byte order mark, or Windows-1252."""
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = path.read_text("utf-16", "replace") if is_wide else path.read_text("utf-8-sig", "surrogateescape")
    return repair_text(text).split("\n")


def frame_files(pose: Path) -> dict[str, dict[int, Path]]:
    """The files of a manifest's `pose`, by video and frame number."""
    folder, only = (pose, None) if pose.is_dir() else (pose.parent, pose.name)
    videos = _list_frames(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}
    chosen = videos.keys() if only is None else videos.keys() & {only}
    return {video: {frame: folder / name for frame, name in videos[video].items()} for video in chosen}


@lru_cache(maxsize=16)
def _list_frames(folder: Path, modified: int) -> dict[str, dict[int, str]]:
    """One folder can hold a whole corpus, too many files to list again for each clip."""
    videos: dict[str, dict[int, str]] = {}
    for path in folder.iterdir():
        if not path.name.startswith(".") and (match := _FRAME_FILE.fullmatch(path.name)):
            videos.setdefault(match[1], {})[int(match[2])] = path.name
    return videos


def attach_poses(clips: list[Clip], root: Path) -> list[Clip]:
    """Gives each clip that isn't cut by time the files under `root` that carry its id or its video's name."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder")
    places: dict[str, set[Path]] = {}
    for path in walk(root, ".json"):
        if match := _FRAME_FILE.fullmatch(path.name):
            places.setdefault(match[1], set()).add(path.with_name(match[1]))
    videos_named = Counter(clip.video.stem for clip in clips if clip.video)

    def attached(clip: Clip) -> Clip:
        name = clip.id
        if name not in places and clip.video and videos_named[clip.video.stem] == 1:
            name = clip.video.stem
        if name not in places or clip.span("pose") != (0, None):
            return clip
        first, *others = sorted(places[name])
        if others:
            raise DataError(f"{root}: {name} has OpenPose files in both {first.parent} and {others[0].parent}")
        return replace(clip, pose=first)

    return [attached(clip) for clip in clips]
