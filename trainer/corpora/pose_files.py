"""Finds OpenPose's files: one for each frame, named `<video>_<12-digit frame>_keypoints.json`."""

import re
from collections import Counter
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.readers.base import walk
from flocktune.trainer.errors import DataError

_FRAME_FILE = re.compile(r"(.*?)_?(\d+)_keypoints\.json")


def frame_files(pose: Path) -> dict[str, dict[int, Path]]:
    """The files of a manifest's `pose`, by video and frame number."""
    if not pose.is_dir():
        # One folder can hold a whole corpus, too many files to list again for each clip.
        names = (pose.with_name(f"{pose.name}_{frame:012d}_keypoints.json") for frame in count())
        frames = dict(enumerate(takewhile(Path.is_file, names)))
        return {pose.name: frames} if frames else {}
    videos: dict[str, dict[int, Path]] = {}
    for path in pose.iterdir():
        if not path.name.startswith(".") and (match := _FRAME_FILE.fullmatch(path.name)):
            videos.setdefault(match[1], {})[int(match[2])] = path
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
