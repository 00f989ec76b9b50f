"""A clip, which is one row of a manifest, and what extraction gives for it: features, or the fault that it met."""

import stat
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FILE_FIELDS = ("video", "audio", "pose")
HALVES = ("left", "right")

NOT_GIVEN = "not in the manifest"
_LFS_POINTER = b"version https://git-lfs"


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


@dataclass(frozen=True)
class Fault:
    """Why a clip lacks a modality."""

    cause: str  # a few words, the same for every clip that has it
    detail: str = ""
    cacheable: bool = True  # whether it follows from the file's content and the settings alone


class FaultError(Exception):
    def __init__(self, cause: str, detail: str = "", cacheable: bool = True) -> None:
        super().__init__(cause, detail, cacheable)
        self.fault = Fault(cause, detail, cacheable)


Features = NDArray[np.float32]  # [frames, width]; or [width], once pooled to one vector
Extracted = Features | Fault  # one modality of one clip


def check_file(path: Path) -> None:
    """Raises FaultError for what can be told without decoding."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FaultError("not a file", cacheable=False)
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise FaultError("no such file", cacheable=False) from None
    except OSError as error:
        raise unreadable(error) from None
    if not head:
        raise FaultError("empty file")
    if head == _LFS_POINTER:
        raise FaultError("Git LFS pointer", "fetch the real files with: git lfs install && git lfs pull")


def unreadable(error: OSError) -> FaultError:
    return FaultError("can't be read", error.strerror or str(error), cacheable=False)
