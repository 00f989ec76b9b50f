"""The names by which people call the columns of labels, speakers and parts."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from flocktune.trainer.data.columns import holds_floats, open_parquet, plain
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import local_path
from flocktune.trainer.settings import DataSettings

# In each, the first is flocktune's own name.
LABEL_NAMES = ("label", "emotion", "class")
LABEL_LIKE = (*LABEL_NAMES, "labels", "emotions", "target", "targets", "y", "sentiment")
SPEAKER_NAMES = ("speaker", "speaker_id", "actor", "actor_id", "subject", "subject_id", "participant", "participant_id")
SPLIT_NAMES = ("split", "part", "partition", "set", "subset", "mode")


def called(columns: Iterable[str], names: Sequence[str]) -> list[str]:
    """The columns that have one of these names, however it is spaced: `SpeakerID` is `speaker_id`."""
    wanted = set(map(_letters, names))
    return [column for column in columns if _letters(column) in wanted]


def refuse_unsafe_defaults(settings: DataSettings) -> None:
    """For a new search: raises DataError where a setting that was left out would inflate every score."""
    with open_parquet(local_path(settings.table)) as file:
        schema = file.schema_arrow
    speakers = [column for column in called(schema.names, SPEAKER_NAMES) if plain(column) != plain(settings.label)]
    if settings.group == "auto" and speakers and "speaker" not in map(plain, schema.names):
        raise DataError(
            f"{settings.table}: column {speakers[0]!r} seems to name the speakers. "
            f"Set data.group to {speakers[0]!r} to keep each on one side of the splits, or to null for no groups"
        )
    if settings.modalities is None and (answers := label_like_lists(schema)):
        raise DataError(
            f"{settings.table}: column {answers[0]!r} is named like a label, and would be trained on as a modality. "
            "Name the features in data.modalities"
        )


def label_like_lists(schema: pa.Schema) -> list[str]:
    """Such as one-hot labels, or the raters' scores."""
    return called((field.name for field in schema if holds_floats(field)), LABEL_LIKE)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())
