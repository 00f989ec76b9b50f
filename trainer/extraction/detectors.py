"""Face detectors. Each takes a batch of pictures and gives the boxes in each, as left, top, right, bottom."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from flocktune.trainer.data.recipe import FaceStep
from flocktune.trainer.extraction.encoders.loading import load_transformer

Boxes = NDArray[np.float64]  # [faces, 4]
Detector = Callable[[Sequence[Image.Image]], list[Boxes]]

_FACE_PIXELS = 24  # what MTCNN's second network sees, so a face needs no more to be found


def load_detector(step: FaceStep, folder: Path | None, device: torch.device) -> Detector:
    if step.detector == "mtcnn":
        return Mtcnn(step.min_face, device)
    if folder:
        return ObjectDetector(folder, device)
    return lambda pictures: [np.array([[0.0, 0.0, *picture.size]]) for picture in pictures]  # already cropped


class Mtcnn:
    """Its cost grows with a picture's area, so pictures are downscaled as far as the smallest wanted face allows."""

    def __init__(self, min_face: float, device: torch.device) -> None:
        from facenet_pytorch import MTCNN

        self._min_face = min_face
        self._network = MTCNN(device=device)

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Boxes]:
        width, height = pictures[0].size
        smallest = self._min_face * min(width, height)
        scale = min(1.0, _FACE_PIXELS / smallest)
        size = (round(width * scale), round(height * scale))
        self._network.min_face_size = max(12, round(smallest * scale))
        if min(size) <= self._network.min_face_size:
            return [np.empty((0, 4))] * len(pictures)
        small = np.stack([picture.resize(size, Image.Resampling.BOX, reducing_gap=1.0) for picture in pictures])
        found, _ = self._network.detect(small)
        stretch = np.tile([width / size[0], height / size[1]], 2)
        return [np.empty((0, 4)) if boxes is None else np.asarray(boxes, np.float64) * stretch for boxes in found]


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
