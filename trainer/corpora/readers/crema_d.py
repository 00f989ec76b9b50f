"""CREMA-D (Cao et al., 2014): 91 actors, twelve sentences, six emotions."""

import re
from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.files import AUDIO_SUFFIXES, VIDEO_SUFFIXES, by_stem
from flocktune.trainer.corpora.readers.base import NO_MEDIA, Dropped, ReadOptions
from flocktune.trainer.corpora.sheets import read_rows
from flocktune.trainer.errors import DataError

LAYOUT = "files such as AudioWAV/1001_IEO_ANG_HI.wav or VideoFlash/1001_IEO_ANG_HI.flv"

_STEM = re.compile(r"(\d{4})_([A-Z]{3})_(ANG|DIS|FEA|HAP|NEU|SAD)_(LO|MD|HI|XX)")
_EMOTIONS = {"A": "angry", "D": "disgust", "F": "fear", "H": "happy", "N": "neutral", "S": "sad"}
_DEMOGRAPHICS = ("age", "sex", "race", "ethnicity")
_SENTENCES = {
    "DFA": "Don't forget a jacket",
    "IEO": "It's eleven o'clock",
    "IOM": "I'm on my way to the meeting",
    "ITH": "I think I have a doctor's appointment",
    "ITS": "I think I've seen this before",
    "IWL": "I would like a new alarm clock",
    "IWW": "I wonder what this is about",
    "MTI": "Maybe tomorrow it will be cold",
    "TAI": "The airplane is almost full",
    "TIE": "That is exactly what happened",
    "TSI": "The surface is slick",
    "WSI": "We'll stop in a couple of minutes",
}
_MISNAMED = {"1040_ITH_SAD_X": "1040_ITH_SAD_XX"}
_BLANK = "1076_MTI_SAD_XX"
_ONLY_THE_WAV_IS_INTACT = ("1076_MTI_NEU_XX", "1064_TIE_SAD_XX", "1064_IEO_DIS_MD")


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    audio, video = (
        {_MISNAMED.get(stem, stem): path for stem, path in by_stem(root, suffixes).items()}
        for suffixes in (AUDIO_SUFFIXES, VIDEO_SUFFIXES)
    )
    tables = {stem.casefold(): path for stem, path in by_stem(root, (".csv",)).items()}
    actors = _read_actors(tables["videodemographics"]) if "videodemographics" in tables else {}
    if options.votes != "acted" and "summarytable" not in tables:
        raise DataError(f"{root}: --votes {options.votes} needs processedResults/summaryTable.csv, which is absent")
    votes = {} if options.votes == "acted" else _read_votes(tables["summarytable"], f"{options.votes}vote")

    for stem in sorted({*audio, *video, *votes}):
        if not (match := _STEM.fullmatch(stem)):
            yield Dropped("", "not a CREMA-D file name")
            continue
        actor, sentence, emotion, level = match.groups()
        acted = _EMOTIONS[emotion[0]]
        chosen = [acted] if options.votes == "acted" else votes.get(stem, [])
        sound, picture = audio.get(stem), video.get(stem)
        if stem in _ONLY_THE_WAV_IS_INTACT:
            sound, picture = sound if sound and sound.suffix.lower() != ".mp3" else None, None
        if stem not in audio and stem not in video:
            yield Dropped(acted, NO_MEDIA)
        elif stem == _BLANK or not (sound or picture):
            yield Dropped(acted, "a known faulty recording")
        elif len(chosen) != 1:
            yield Dropped(acted, "tied vote" if chosen else "no vote")
        else:
            extra = {"label_source": options.votes, "acted": acted, "sentence": sentence, "level": level}
            text = _SENTENCES.get(sentence)
            yield Clip(stem, actor, chosen[0], picture, sound, text, extra=extra | actors.get(actor, {}))


def _read_actors(path: Path) -> dict[str, dict[str, str]]:
    rows = read_rows(path, ["actorid", *_DEMOGRAPHICS])
    return {row.text("actorid").removesuffix(".0"): {name: row.name(name) for name in _DEMOGRAPHICS} for row in rows}


def _read_votes(path: Path, column: str) -> dict[str, list[str]]:
    """The emotions that got the most votes."""
    votes = {}
    for row in read_rows(path, ["filename", column]):
        if not row.text("filename"):
            continue
        letters = [] if row.is_blank(column) else row.text(column).upper().split(":")
        if not set(letters) <= set(_EMOTIONS):
            raise row.error(column, f"is {row.text(column)!r}; a vote is one of {', '.join(_EMOTIONS)}")
        stem = row.text("filename").upper()
        votes[_MISNAMED.get(stem, stem)] = [_EMOTIONS[letter] for letter in letters]
    return votes
