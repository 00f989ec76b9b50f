"""Detects the faces in a clip's pictures, and crops the speaker's."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from itertools import count
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from flocktune.trainer.corpora.clip import Clip, FaultError
from flocktune.trainer.corpora.tracking import FACE_REACH, Points, find_speaker
from flocktune.trainer.data.recipe import FaceStep
from flocktune.trainer.extraction.decoding import Picture, PictureTrack, decode
from flocktune.trainer.extraction.encoders.loading import load_transformer

Boxes = NDArray[np.float64]  # [faces, 4]: left, top, right, bottom
Detector = Callable[[Sequence[Image.Image]], list[Boxes]]  # a batch of pictures to the boxes in each

_FACE_PIXELS = 24  # what MTCNN's second network sees, so a face needs no more to be found
_THRESHOLDS, _PYRAMID_FACTOR = (0.6, 0.7, 0.7), 0.709  # facenet-pytorch's defaults
_BATCH_PICTURES, _BATCH_PIXELS = 32, 32 << 20
_FEWEST_FACES = 0.1  # as a share of the pictures; fewer are likelier to be false positives


def load_detector(step: FaceStep, folder: Path | None, device: torch.device) -> Detector:
    if step.detector == "mtcnn":
        return Mtcnn(step.min_face, device)
    if folder:
        return ObjectDetector(folder, device)
    return lambda pictures: [np.array([[0.0, 0.0, *picture.size]]) for picture in pictures]  # already cropped


class Mtcnn:
    """Its cost grows with a picture's area, so pictures are downscaled as far as the smallest wanted face allows."""

    def __init__(self, min_face: float, device: torch.device) -> None:
        from facenet_pytorch import ONet, PNet, RNet

        self._min_face, self._device = min_face, device
        self._networks = [kind(pretrained=False).to(device) for kind in (PNet, RNet, ONet)]
        for network in self._networks:
            # The package's own files, trusted as its code is. torch reads their old format only as a pickle.
            with (files("facenet_pytorch") / "data" / f"{type(network).__name__.lower()}.pt").open("rb") as weights:
                network.load_state_dict(torch.load(weights, weights_only=False))

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Boxes]:
        from facenet_pytorch.models.utils.detect_face import detect_face

        width, height = pictures[0].size
        smallest = self._min_face * min(width, height)
        scale = min(1.0, _FACE_PIXELS / smallest)
        size = (round(width * scale), round(height * scale))
        if min(size) <= (least := max(12, round(smallest * scale))):
            return [np.empty((0, 4))] * len(pictures)
        small = np.stack([picture.resize(size, Image.Resampling.BOX, reducing_gap=1.0) for picture in pictures])
        with torch.no_grad():
            found, _ = detect_face(small, least, *self._networks, _THRESHOLDS, _PYRAMID_FACTOR, self._device)
        stretch = np.tile([width / size[0], height / size[1]], 2)
        return [np.asarray(boxes, np.float64).reshape(-1, 5)[:, :4] * stretch for boxes in found]


class ObjectDetector:
    """A transformers object detector: its face classes, or all its classes if it names none so."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self._processor = AutoImageProcessor.from_pretrained(folder)
        self._model = load_transformer(AutoModelForObjectDetection, folder).to(device)
        names = self._model.config.id2label
        self._classes = [number for number, name in names.items() if "face" in name.lower()] or list(names)

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Boxes]:
        outputs = self._model(**self._processor(list(pictures), return_tensors="pt").to(self._model.device))
        sizes = [picture.size[::-1] for picture in pictures]
        return [
            found["boxes"].double().cpu().numpy()[np.isin(found["labels"].cpu(), self._classes)]
            for found in self._processor.post_process_object_detection(outputs, threshold=0.5, target_sizes=sizes)
        ]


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
