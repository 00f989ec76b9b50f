"""RAVDESS (Livingstone and Russo, 2018). Each take comes as up to three files, which make one clip."""

import re
from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.files import AUDIO_SUFFIXES, VIDEO_SUFFIXES, by_stem
from flocktune.trainer.corpora.readers.base import Dropped, ReadOptions

LAYOUT = "files such as Actor_01/03-01-05-01-02-01-01.wav or Actor_01/01-01-05-01-02-01-01.mp4"

_STEM = re.compile(r"0[123]-0([12])-0([1-8])-0([12])-0([12])-0[12]-(\d\d)")
_EMOTIONS = ("neutral", "calm", "happy", "sad", "angry", "fear", "disgust", "surprise")
_STATEMENTS = {"1": "Kids are talking by the door", "2": "Dogs are sitting by the door"}


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    audio, video = by_stem(root, AUDIO_SUFFIXES), by_stem(root, VIDEO_SUFFIXES)
    takes = {}
    for stem in {*audio, *video}:
        if match := _STEM.fullmatch(stem):
            takes[stem[3:]] = match.groups()
        else:
            yield Dropped("", "not a RAVDESS file name")
    for take, (channel, emotion, intensity, statement, actor) in sorted(takes.items()):
        label = _EMOTIONS[int(emotion) - 1]
        picture, sound = video.get(f"01-{take}"), audio.get(f"03-{take}") or audio.get(f"01-{take}")
        if not (picture or sound):
            yield Dropped(label, "only the silent video")
            continue
        extra = {
            "channel": "speech" if channel == "1" else "song",
            "intensity": "normal" if intensity == "1" else "strong",
            "sex": "male" if int(actor) % 2 else "female",
        }
        # The audio file's name, whichever files this copy has, so that ids agree between copies.
        yield Clip(f"03-{take}", actor, label, picture, sound, _STATEMENTS[statement], extra=extra)
