"""Why a clip lacks a modality."""

import stat
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

NOT_GIVEN = "not in the manifest"
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Fault:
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
