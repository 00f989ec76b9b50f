"""eNTERFACE'05 (Martin et al., 2006). Many of its file names are wrong, so only the folders are read."""

import re
from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.files import VIDEO_SUFFIXES, walk
from flocktune.trainer.corpora.labels import emotion_name
from flocktune.trainer.corpora.readers.base import Dropped, ReadOptions

LAYOUT = "files such as subject 1/anger/sentence 1/s1_an_1.avi"

_FOLDERS = re.compile(
    r".*/subject[ _]?(\d+)/(anger|disgust|fear|happiness|sadness|surprise)(?:/sentence[ _]?(\d+))?", re.IGNORECASE
)


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    for path in walk(root, *VIDEO_SUFFIXES):
        if not (match := _FOLDERS.fullmatch(path.parent.as_posix())):
            yield Dropped("", "not in a subject's emotion folder")
            continue
        subject, label, sentence = match[1], emotion_name(match[2]), match[3]
        if sentence is None:
            yield Dropped(label, "not cut into sentences")
        else:
            # No text: each emotion has its own sentences, so the words would give the label away.
            yield Clip(f"s{subject}_{label}_{sentence}", subject, label, video=path)
