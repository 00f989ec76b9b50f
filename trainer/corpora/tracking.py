"""Finds a clip's speaker among the people in its frames: links detections into tracks, then chooses among those."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]  # [points, 2]: one person's joints, landmarks or box corners; NaN where unseen

FACE_REACH = 0.5  # how far a face may move between two detections, in diagonals of its box
_SAME_SIZE = 1.5  # the largest ratio between two sizes of one person, from one detection to the next
_NEW_TRACK_PENALTY = 0.25  # so that a person who is detected twice in a frame stays with the established track
_SHORTEST_TRACK = 1 / 3  # of the longest track's frames; a shorter track is a passer-by
_SHORTEST_TRACK_IN_A_PAIR = 0.1
_SHOT = 0.25  # of the speaker's frames; a shorter track is not taken for the speaker after a cut


@dataclass(eq=False)
class _Track:
    last: Points
    detections: dict[int, int] = field(default_factory=dict)  # by frame, the index among that frame's people
    sizes: list[float] = field(default_factory=list)
    centres: list[Points] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.detections)

    def add(self, frame: int, index: int, points: Points) -> None:
        moves = _visible(points - self.last)
        self.last = np.where(np.isnan(points), self.last + moves.mean(axis=0), points)
        self.detections[frame] = index
        self.sizes.append(_size(_visible(points)))
        self.centres.append(_visible(points).mean(axis=0))

    def cost(self, points: Points, reach: float) -> float:
        """Infinite for someone else. Sizes are compared on shared points, since a hidden joint shrinks a person."""
        shared = ~np.isnan(points + self.last).any(axis=1)
        if not shared.any():
            return math.inf
        before, now = self.last[shared], points[shared]
        distance = float(np.linalg.norm(now - before, axis=1).mean())
        limit = reach * max(_size(_visible(self.last)), _size(_visible(points)))
        smaller, larger = sorted([_size(before), _size(now)])
        if distance > limit or larger > _SAME_SIZE * smaller:
            return math.inf
        return (distance and distance / limit) + _NEW_TRACK_PENALTY / len(self)

    @cached_property
    def size(self) -> float:
        return float(np.median(self.sizes))

    @cached_property
    def centre(self) -> Points:
        return np.asarray(np.median(self.centres, axis=0))


def find_speaker(frames: Iterable[Sequence[Points]], reach: float, half: str | None = None) -> dict[int, int]:
    """For each frame that shows the speaker, in order, their index among its people.

    The speaker is the largest person with a long track; or, given a `half`, the one of the main pair on that side.
    `reach` is how far a person may move between two detections, in their own size.
    """
    if not (tracks := _link(frames, reach)):
        return {}
    fewest = max(map(len, tracks)) * (_SHORTEST_TRACK_IN_A_PAIR if half else _SHORTEST_TRACK)
    long_tracks = [track for track in tracks if len(track) > fewest]
    if half:
        pair = sorted(long_tracks, key=lambda track: sum(track.sizes))[-2:]
        speaker = (min if half == "left" else max)(pair, key=lambda track: float(track.centre[0]))
    else:
        speaker = max(long_tracks, key=lambda track: track.size)
    found = dict(speaker.detections)
    # A cut or a fast move breaks the speaker's track. Its other parts are never in a frame with it.
    for track in sorted(tracks, key=lambda track: -track.size):
        in_place = np.linalg.norm(track.centre - speaker.centre) <= min(track.size, speaker.size) / 2
        as_large = not half and track.size * _SAME_SIZE >= speaker.size
        if (in_place or as_large) and len(track) >= _SHOT * len(speaker) and found.keys().isdisjoint(track.detections):
            found |= track.detections
    return dict(sorted(found.items()))


def _link(frames: Iterable[Sequence[Points]], reach: float) -> list[_Track]:
    """Greedy nearest-neighbour matching. A track never expires, so whoever is missed for a while gets theirs back."""
    tracks: list[_Track] = []
    for frame, people in enumerate(frames):
        unmatched = dict(enumerate(people))
        costs = [(track.cost(people[index], reach), index, track) for track in tracks for index in unmatched]
        for cost, index, track in sorted(costs, key=lambda each: each[0]):
            if cost < math.inf and index in unmatched and frame not in track.detections:
                track.add(frame, index, unmatched.pop(index))
        for index, points in unmatched.items():
            tracks.append(_Track(points))
            tracks[-1].add(frame, index, points)
    return tracks


def _visible(points: Points) -> Points:
    return np.asarray(points[~np.isnan(points).any(axis=1)])


def _size(points: Points) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))
