"""OpenPose's files to the matrix of the audio-visual paper: x and y of 8 upper-body joints and 70 face points."""

import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.pose_files import frame_files
from flocktune.trainer.extraction.faults import FaultError, Features, check_file, unreadable
from flocktune.trainer.extraction.recipe import PoseStep

Person = NDArray[np.float64]  # [78, 2]; NaN where unseen

MAX_FRAMES = 18_000  # ten minutes at 30 a second
# Nose, neck, shoulders, eyes and ears, by the number of joints: BODY_25 and COCO.
_UPPER_BODY = {25: [0, 1, 2, 5, 15, 16, 17, 18], 18: [0, 1, 2, 5, 14, 15, 16, 17]}
_NECK, _RIGHT_SHOULDER, _LEFT_SHOULDER = 1, 2, 3
_FACE_POINTS = 70
_NOBODY = np.full((8 + _FACE_POINTS, 2), np.nan)


def pose_files(clip: Clip) -> list[Path]:
    """The clip's frames, in order."""
    try:
        videos = frame_files(clip.pose) if clip.pose else {}
    except OSError as error:
        raise unreadable(error) from None
    if not videos:
        raise FaultError("no OpenPose files", lasting=False)
    if len(videos) > 1:
        raise FaultError("OpenPose files of several videos", f"name one, as in {clip.pose}/{min(videos)}")
    (frames,) = videos.values()
    start, end = clip.span("pose")
    fps = clip.pose_fps or 1.0
    files = [frames[number] for number in sorted(frames) if start <= number / fps < (end or math.inf)]
    if len(files) > MAX_FRAMES:
        raise FaultError("too long", f"{len(files)} frames, and the most is {MAX_FRAMES}")
    return files


def pose_matrix(clip: Clip, step: PoseStep) -> Features:
    """[frames, 156]. One origin and one unit for the whole clip, so that movement within it is kept."""
    followed: Person | None = None
    frames = []
    for path in pose_files(clip):
        person = _choose_person(_read_people(path, step.min_confidence), followed, clip.half)
        frames.append(_NOBODY if person is None else person)
        if person is not None:
            followed = person if followed is None else np.where(np.isnan(person), followed, person)
    if followed is None:
        raise FaultError("nobody found")
    points = np.stack(frames)
    shoulders = np.linalg.norm(points[:, _RIGHT_SHOULDER] - points[:, _LEFT_SHOULDER], axis=1)
    if not (shoulders > 0).any() or np.isnan(points[:, _NECK]).all():
        raise FaultError("no neck and shoulders", "they give the pose its origin and scale")
    normalized = (points - np.nanmedian(points[:, _NECK], axis=0)) / np.median(shoulders[shoulders > 0])
    return np.asarray(normalized.reshape(len(points), -1), np.float32)


def _read_people(path: Path, min_confidence: float) -> list[Person]:
    check_file(path)
    people = []
    try:
        for person in json.loads(path.read_bytes())["people"]:
            body = np.array(person["pose_keypoints_2d"], np.float64).reshape(-1, 3)
            face = np.array(person.get("face_keypoints_2d") or [0] * 3 * _FACE_POINTS, np.float64)
            points = np.vstack([body[_UPPER_BODY[len(body)]], face.reshape(_FACE_POINTS, 3)])
            seen = (points[:, 2] >= min_confidence) & np.isfinite(points).all(axis=1)
            if seen.any():
                people.append(np.where(seen[:, None], points[:, :2], np.nan))
    except OSError as error:
        raise unreadable(error) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FaultError("corrupt", f"{path.name} is not OpenPose JSON with 25 or 18 joints a person") from None
    return people


def _choose_person(people: list[Person], followed: Person | None, half: str | None) -> Person | None:
    """OpenPose lists people in any order. One who is farther away than their own size is someone else."""
    if not people:
        return None
    if followed is None:
        if half is None:
            return max(people, key=_size)
        return (min if half == "left" else max)(people, key=lambda person: float(np.nanmean(person[:, 0])))
    nearest = min(people, key=lambda person: _distance(person, followed))
    return nearest if _distance(nearest, followed) <= max(_size(followed), _size(nearest)) else None


def _size(person: Person) -> float:
    return float(np.linalg.norm(np.nanmax(person, axis=0) - np.nanmin(person, axis=0)))


def _distance(person: Person, other: Person) -> float:
    distances = np.linalg.norm(person - other, axis=1)
    return math.inf if np.isnan(distances).all() else float(np.nanmean(distances))
