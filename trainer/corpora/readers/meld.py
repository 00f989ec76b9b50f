"""MELD (Poria et al., 2019). Clip numbers restart in each split, so the split is part of the id."""

from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.files import VIDEO_SUFFIXES, by_stem, walk
from flocktune.trainer.corpora.labels import emotion_name
from flocktune.trainer.corpora.readers.base import Dropped, ReadOptions
from flocktune.trainer.corpora.sheets import read_rows

LAYOUT = "train_sent_emo.csv, dev_sent_emo.csv or test_sent_emo.csv, with videos in folders such as train_splits"

_VIDEO_FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
_NEEDED = ("utterance", "speaker", "emotion", "dialogue_id", "utterance_id")
_EMOTIONS = ("angry", "disgust", "fear", "happy", "neutral", "sad", "surprise")
_FAULTY = ("train_dia125_utt3", "dev_dia110_utt7")


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    tables = {stem.casefold(): path for stem, path in by_stem(root, (".csv",)).items()}
    videos = {(path.parent.name, path.stem): path for path in walk(root, *VIDEO_SUFFIXES)}
    for split, folder in _VIDEO_FOLDERS.items():
        if not (table := tables.get(f"{split}_sent_emo")):
            continue
        for row in read_rows(table, _NEEDED):
            if (label := emotion_name(row.text("emotion"))) not in _EMOTIONS:
                raise row.error("emotion", f"is {row.text('emotion')!r}, which is not one of MELD's seven")
            for column in ("dialogue_id", "utterance_id"):
                if (number := row.number(column)) is None or not number.is_integer():
                    raise row.error(column, f"is {row.text(column)!r}, not a whole number")
            dialogue, utterance = (f"{row.number(column):.0f}" for column in ("dialogue_id", "utterance_id"))
            stem = f"dia{dialogue}_utt{utterance}"
            if f"{split}_{stem}" in _FAULTY:
                yield Dropped(label, "a known faulty recording")
                continue
            # The table's times are the episode's, and the videos are already cut.
            yield Clip(
                id=f"{split}_{stem}",
                speaker=row.name("speaker") or "unknown",
                label=label,
                video=videos.get((folder, stem)),
                text=row.words("utterance") or None,
                extra={"split": split, "dialogue": f"{split}_dia{dialogue}", "sentiment": row.text("sentiment")},
            )
