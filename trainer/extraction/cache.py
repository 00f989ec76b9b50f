"""Keeps each clip's features, before pooling, under a hash of the content and the settings that made them."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np

from flocktune.trainer.corpora.clip import Clip, Extracted, Fault, check_file, unreadable
from flocktune.trainer.data.recipe import MediaStep, Recipe, SpeechStep
from flocktune.trainer.extraction.pose import pose_files
from flocktune.trainer.files.output import replacing

FORMAT_VERSION = 1


class FeatureCache:
    """An entry is `<key>.npy`, or `<key>.json` for a fault. One that is damaged counts as absent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"v{FORMAT_VERSION}"

    def get(self, key: str) -> Extracted | None:
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.lib.format.open_memmap(self._path(key, ".npy"), "r"))
        with suppress(OSError, ValueError, TypeError):
            return Fault(*json.loads(self._path(key, ".json").read_bytes()))
        return None

    def put(self, key: str, extracted: Extracted) -> None:
        if isinstance(extracted, Fault):
            with replacing(self._path(key, ".json")) as draft:
                draft.write_text(json.dumps([extracted.cause, extracted.detail]))
        else:
            with replacing(self._path(key, ".npy")) as draft, draft.open("wb") as file:
                np.save(file, extracted, allow_pickle=False)

    def _path(self, key: str, suffix: str) -> Path:
        return self._folder / key[:2] / f"{key}{suffix}"


class CacheKeys:
    """Makes cache keys, reading a file once however many clips are cut from it."""

    def __init__(self, recipe: Recipe) -> None:
        self._steps = recipe.media_steps
        self._settings = {name: _settings(step, recipe) for name, step in self._steps.items()}
        self._digest = cache(_digest)

    def key(self, name: str, clip: Clip, source: str) -> str:
        """Raises FaultError if the source can't be read, or is plainly no media."""
        content: list[object]
        if source == "text":
            content = [clip.text]
        elif source == "pose":
            content = [clip.half, *map(_digest, pose_files(clip))]
        else:
            half = None if isinstance(self._steps[name], SpeechStep) else clip.half
            content = [self._digest(getattr(clip, source)), clip.span(source), half]
        return hashlib.sha256(json.dumps([self._settings[name], content]).encode()).hexdigest()[:40]


def _settings(step: MediaStep, recipe: Recipe) -> list[object]:
    """A model counts by its revision, so its folder can move. Pooling comes after the cache."""
    settings = {"kind": step.kind, **asdict(step)}
    del settings["frames"], settings["pool"]
    for option in ("encoder", "detector"):
        if settings.get(option) in recipe.revisions:
            settings[option] = recipe.revisions[settings[option]]
    return [step.CHANGED_IN, sorted(settings.items())]


def _digest(path: Path) -> str:
    check_file(path)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(error) from None
