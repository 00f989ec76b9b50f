"""Finds OpenPose's files: one for each frame, named `<video>_<12-digit frame>_keypoints.json`."""

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.files import walk
from flocktune.trainer.errors import DataError

_FRAME_FILE = re.compile(r"(.*?)_?(\d+)_keypoints\.json")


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
