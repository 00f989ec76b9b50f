"""Follows one face through a clip's pictures, and crops it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flocktune.trainer.extraction.decoding import Picture
from flocktune.trainer.extraction.detectors import Boxes, Detector
from flocktune.trainer.extraction.faults import FaultError

_BATCH_PICTURES, _BATCH_PIXELS = 32, 32 << 20
_SAME_FACE = 0.3  # intersection over union with the box before
_FEWEST_FACES = 0.1  # as a share of the pictures; fewer are likelier to be false alarms


class FaceCropper:
    def __init__(self, detector: Detector, size: int) -> None:
        self._detector, self._size = detector, size
        self._waiting: list[Image.Image] = []
        self._crops: list[Picture] = []
        self._pictures = 0
        self._box: Boxes | None = None

    def add(self, picture: Picture) -> None:
        image = Image.fromarray(picture)
        if self._waiting and self._waiting[0].size != image.size:
            self._crop_waiting()
        self._waiting.append(image)
        self._pictures += 1
        if len(self._waiting) >= min(_BATCH_PICTURES, _BATCH_PIXELS / (image.width * image.height)):
            self._crop_waiting()

    def crops(self) -> NDArray[np.uint8]:
        """[faces, size, size, RGB]. A picture with no face gives no crop."""
        if self._waiting:
            self._crop_waiting()
        if not self._pictures:
            raise FaultError("no frames")
        if len(self._crops) < _FEWEST_FACES * self._pictures:
            raise FaultError("no face", f"found in {len(self._crops)} of {self._pictures} frames")
        return np.stack(self._crops)

    def _crop_waiting(self) -> None:
        for image, found in zip(self._waiting, self._detector(self._waiting), strict=True):
            boxes = found.clip(0, image.size * 2).round()
            if len(boxes := boxes[_areas(boxes) > 0]):
                self._box = choose_face(boxes, self._box)
                crop = image.crop(tuple(self._box)).resize((self._size, self._size), Image.Resampling.BILINEAR)
                self._crops.append(np.asarray(crop))
        self._waiting = []


def choose_face(boxes: Boxes, before: Boxes | None) -> Boxes:
    """The face that was followed so far; at the start and after a cut, the largest."""
    merit = _areas(boxes)
    if before is not None:
        shared = _areas(np.hstack([np.maximum(boxes[:, :2], before[:2]), np.minimum(boxes[:, 2:], before[2:])]))
        overlap = shared / (merit + _areas(before[None]) - shared)
        merit = overlap if overlap.max() >= _SAME_FACE else merit
    return np.asarray(boxes[merit.argmax()])


def _areas(boxes: Boxes) -> Boxes:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))
