"""One row of a manifest."""

from dataclasses import dataclass, field
from pathlib import Path

FILE_FIELDS = ("video", "audio", "pose")
HALVES = ("left", "right")


@dataclass(frozen=True, slots=True)
class Clip:
    id: str = ""
    speaker: str | None = None
    label: str = ""
    video: Path | None = None
    audio: Path | None = None  # None: the video's own sound
    text: str | None = None
    pose: Path | None = None  # a folder of OpenPose files, or their common path up to the frame number
    start: float | None = None  # seconds
    end: float | None = None
    precut: str | None = None  # the one of FILE_FIELDS whose file holds this clip only, so it is not cut
    half: str | None = None  # the side of the picture that the speaker is on
    pose_fps: float | None = None  # OpenPose doesn't record it, and cutting by time needs it
    extra: dict[str, str] = field(default_factory=dict)

    def span(self, file_field: str) -> tuple[float, float | None]:
        """The part of that field's file which is this clip."""
        return (0.0, None) if self.precut == file_field else (self.start or 0.0, self.end)
