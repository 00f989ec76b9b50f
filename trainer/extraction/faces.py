"""Crops the speaker's face from a clip's pictures."""

from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flocktune.trainer.corpora.clip import Clip, FaultError
from flocktune.trainer.corpora.tracking import FACE_REACH, Points, find_speaker
from flocktune.trainer.data.recipe import FaceStep
from flocktune.trainer.extraction.decoding import Picture, PictureTrack, decode
from flocktune.trainer.extraction.detectors import Boxes, Detector

_BATCH_PICTURES, _BATCH_PIXELS = 32, 32 << 20
_FEWEST_FACES = 0.1  # as a share of the pictures; fewer are likelier to be false positives


class FaceCropper:
    """The speaker is known only at the clip's end, and keeping a crop of every face would fill the memory.

    So only each picture's largest face is cropped at once. The clip is decoded again if the speaker's was another.
    """

    def __init__(self, detector: Detector, step: FaceStep, clip: Clip) -> None:
        self._detector, self._size, self._clip = detector, step.size, clip
        self.track = partial(PictureTrack, step.max_seconds, step.fps, clip.half)  # takes the pictures' receiver
        self._waiting: list[Image.Image] = []
        self._boxes: list[Boxes] = []  # of each picture, the largest first
        self._corners: list[list[Points]] = []  # the same in picture heights, since a stream may change its size
        self._crops: dict[int, Picture] = {}

    def add(self, picture: Picture) -> None:
        image = Image.fromarray(picture)
        if self._waiting and self._waiting[0].size != image.size:
            self._detect_waiting()
        self._waiting.append(image)
        if len(self._waiting) >= min(_BATCH_PICTURES, _BATCH_PIXELS / (image.width * image.height)):
            self._detect_waiting()

    def crops(self) -> NDArray[np.uint8]:
        """[faces, size, size, RGB]. A picture without the speaker gives no crop."""
        if self._waiting:
            self._detect_waiting()
        if not self._boxes:
            raise FaultError("no frames")
        speaker = find_speaker(self._corners, FACE_REACH)
        if len(speaker) < _FEWEST_FACES * len(self._boxes):
            raise FaultError("no face", f"found in {len(speaker)} of {len(self._boxes)} frames")
        frames = count()

        def crop_again(picture: Picture) -> None:
            if index := speaker.get(frame := next(frames)):
                self._crops[frame] = self._crop(Image.fromarray(picture), self._boxes[frame][index])

        if any(speaker.values()):
            assert self._clip.video
            decode(self._clip.video, *self._clip.span("video"), [track := self.track(crop_again)])
            if track.fault:  # the file decoded a moment ago
                raise FaultError(track.fault.cause, track.fault.detail, cacheable=False)
        return np.stack([self._crops[frame] for frame in speaker])

    def _detect_waiting(self) -> None:
        for image, found in zip(self._waiting, self._detector(self._waiting), strict=True):
            boxes = found.clip(0, image.size * 2).round()
            areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
            boxes = boxes[np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]]
            if len(boxes):
                self._crops[len(self._boxes)] = self._crop(image, boxes[0])
            self._boxes.append(boxes)
            self._corners.append(list(boxes.reshape(-1, 2, 2) / image.height))
        self._waiting = []

    def _crop(self, image: Image.Image, box: Boxes) -> Picture:
        return np.asarray(image.crop(tuple(box)).resize((self._size, self._size), Image.Resampling.BILINEAR))
