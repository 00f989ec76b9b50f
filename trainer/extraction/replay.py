"""Gives a new clip the features that a table's clips got, in this process and with no cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flocktune.trainer.corpora.clip import Clip, Fault, Features
from flocktune.trainer.corpora.files import AUDIO_SUFFIXES, text_lines
from flocktune.trainer.data.recipe import JoinStep, Recipe
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.extractor import Extractor, Request
from flocktune.trainer.extraction.processing import pool

_MAX_TEXT_BYTES = 1 << 20
_KINDS = {".txt": "text", **dict.fromkeys((*AUDIO_SUFFIXES, ".aac", ".aiff", ".opus", ".wma"), "audio")}


@dataclass(frozen=True)
class ClipFeatures:
    features: dict[str, Features]  # as in the table's row: [frames, width], or [width]; NaN is a missing value
    missing: dict[str, Fault]  # every other column of the recipe


class Replay:
    """Keeps the models loaded from clip to clip. Raises DataError if one is not the model that made the table."""

    def __init__(self, recipe: Recipe, device: str | None = None) -> None:
        self._recipe = recipe
        self._extractor = Extractor(recipe, device)

    def features(self, clip: Clip, modalities: Sequence[str] | None = None) -> ClipFeatures:
        steps = {name: self._recipe.steps[name] for name in modalities or self._recipe.steps}
        request = Request(clip, tuple(name for name, step in steps.items() if step.source(clip)))
        (results,) = self._extractor.extract([request])
        result = ClipFeatures({}, {})
        for name, step in steps.items():
            absent = Fault("computed elsewhere", str(step.path)) if isinstance(step, JoinStep) else Fault("not given")
            if isinstance(extracted := results.get(name, absent), Fault):
                result.missing[name] = extracted
            elif not np.isfinite(extracted).any():
                result.missing[name] = Fault("no finite value")
            else:
                result.features[name] = pool(extracted, step)
        return result


def clip_from_files(*paths: str | Path, text: str | None = None) -> Clip:
    """One clip from a video, a sound file, a .txt transcript and a folder of OpenPose files, or any of them."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        kind = kind_of(path)
        if kind in files or (kind == "text" and text is not None):
            raise DataError(f"{path}: the clip already has its {kind}")
        files[kind] = path
    if transcript := files.get("text"):
        if transcript.stat().st_size > _MAX_TEXT_BYTES:
            raise DataError(f"{transcript}: is over 1 MiB, the most for one clip's transcript")
        text = " ".join(text_lines(transcript)).strip()
    clip_id = Path(paths[0]).stem if paths else "text"
    return Clip(clip_id, video=files.get("video"), audio=files.get("audio"), text=text, pose=files.get("pose"))


def kind_of(path: Path) -> str:
    """The field of a clip that this file or folder fills."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    if path.name.endswith("_keypoints.json"):
        raise DataError(f"{path}: is one frame of OpenPose's output; name its folder")
    return "pose" if path.is_dir() else _KINDS.get(path.suffix.lower(), "video")
