"""The script that a user would write from each library's own examples: a file at a time, a frame at a time."""

from pathlib import Path
from typing import Any

import av
import numpy as np
import timm
import torch
from facenet_pytorch import MTCNN
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoImageProcessor, AutoModel


class PlainEncoder:
    def __init__(self, name: str) -> None:
        self._is_timm = name.startswith("timm/")
        if self._is_timm:
            self._model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
            config = timm.data.resolve_model_data_config(self._model) | {"input_size": (3, 224, 224), "crop_pct": 1.0}
            self._transform = timm.data.create_transform(**config)
        else:
            self._model = AutoModel.from_pretrained(name, add_pooling_layer=False).eval()
            self._transform = AutoImageProcessor.from_pretrained(name)

    @torch.inference_mode()
    def __call__(self, face: Image.Image) -> Any:
        if self._is_timm:
            return self._model(self._transform(face)[None])[0].numpy()
        return self._model(**self._transform(face, return_tensors="pt")).last_hidden_state[0, 0].numpy()


def frames_at(path: Path, fps: float) -> list[Image.Image]:
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    times = np.array([frame.time for frame in frames]) - frames[0].time
    ticks = np.arange(0, times[-1] + np.diff(times)[-1] / 2, 1 / fps)
    return [frames[np.abs(times - tick).argmin()].to_image() for tick in ticks]


def largest_face(frame: Image.Image, detector: MTCNN) -> Image.Image | None:
    boxes, _ = detector.detect(frame)
    return None if boxes is None else frame.crop(tuple(boxes[0])).resize((224, 224), Image.Resampling.BILINEAR)


def video_features(path: Path, fps: float, encoder: PlainEncoder, min_face: float | None) -> NDArray[np.float32]:
    """`min_face` is a share of the frame's shorter side; None leaves MTCNN at its default of 20 pixels."""
    frames = frames_at(path, fps)
    detector = MTCNN(min_face_size=round(min_face * min(frames[0].size))) if min_face else MTCNN()
    faces = (largest_face(frame, detector) for frame in frames)
    return np.stack([encoder(face) for face in faces if face])
