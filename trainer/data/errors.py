"""Faults of a table that a setting can put right."""

from flocktune.trainer.errors import DataError

# How the message ends: in a search, which has a config, and in `flocktune init`, which has only its options.
_REMEDIES = {
    "label": (". Name the column of classes in data.label", "; say which with --label COLUMN"),
    "group": (
        ". Name the speakers' column in data.group, or set it to null for no groups",
        "; say which with --group COLUMN, or pass --no-group",
    ),
    "split": (
        ". Name a column of parts in data.split, or set it to null to draw a new split",
        "; say which with --split COLUMN, or pass --no-split",
    ),
    "too few groups": (". Use fewer folds, or set data.group to null", ". Or pass --no-group"),
    "shared group": (
        ". Move those rows, or set data.group to null to allow it; or set data.split to null, to draw a new split",
        ". Move those rows, or pass --no-group to allow it; or pass --no-split, to draw a new split",
    ),
    "too many modalities": (". Name some in data.modalities", ". Name some with --modalities"),
    "label copy": (
        " in data.modalities. If such a column is a feature, known before the label is, name it in data.trusted too",
        " with --modalities. If such a column is a feature, known before the label is, name it with --trust too",
    ),
}


class SettingError(DataError):
    def __init__(self, cause: str, remedy: str, copies: dict[str, str] | None = None) -> None:
        """`copies` says, for each column that gives the label away, how it does."""
        super().__init__(cause, remedy, copies)
        self.for_config, self.for_options = (cause + ending for ending in _REMEDIES[remedy])
        self.copies = copies or {}

    def __str__(self) -> str:
        return self.for_config
