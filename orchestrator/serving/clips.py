"""Sorts the files on a command line into clips."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from click import format_filename

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.pose_files import attach_poses, frame_files
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.replay import clip_from_files, kind_of


def clips_from_files(paths: Sequence[Path], text: str | None) -> list[Clip]:
    """Files of one name, less the suffix, are one clip. A lone clip's transcript and poses may have any name.

    `text` is that of every clip. A clip's id is its first file.
    """
    kinds = {path: kind_of(path) for path in paths}
    recordings = _by_name([path for path, kind in kinds.items() if kind in ("video", "audio")], kinds)
    folders = [path for path, kind in kinds.items() if kind == "pose"]
    # OpenPose writes the frames of all the videos that it is run on into one folder, unless told otherwise.
    names = {group[0].stem for group in recordings}
    shared = [
        folder
        for folder in folders
        if recordings and folder.name not in names and (len(recordings) > 1 or len(frame_files(folder)) != 1)
    ]
    own = [path for path in kinds if path not in shared]
    is_one = len(recordings) <= 1 and len({kinds[path] for path in own}) == len(own)
    groups = [own] if is_one else _by_name(own, kinds)
    for group in groups:
        group.sort(key=lambda path: ("video", "audio", "pose", "text").index(kinds[path]))
    clips = [clip_from_files(*group, text=text) for group in groups]
    for folder in shared:
        before, clips = clips, attach_poses(clips, folder)
        if clips == before:
            raise DataError(f"{folder}: is a folder, but has no OpenPose file named after a clip")
    ids = [format_filename(group[0]) if group else "--text" for group in groups]
    return [replace(clip, id=name) for clip, name in zip(clips, ids, strict=True)]


def _by_name(paths: list[Path], kinds: dict[Path, str]) -> list[list[Path]]:
    """Where two videos have one name, as in a folder for each speaker, only neighbours belong together."""
    named: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        named[path.name if kinds[path] == "pose" else path.stem].append(path)
    groups: dict[tuple[str, Path | None], list[Path]] = defaultdict(list)
    for name, namesakes in named.items():
        repeats = len({kinds[path] for path in namesakes}) < len(namesakes)
        for path in namesakes:
            groups[name, path.parent if repeats else None].append(path)
    return list(groups.values())
