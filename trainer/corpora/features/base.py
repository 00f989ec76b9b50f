"""What the sources of features share."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip


@dataclass(frozen=True)
class Selection:
    key: str = "id"  # the column or array that holds the ids
    columns: str | None = None  # names or patterns of columns, separated by commas; or the name of an array


class FeatureSource(Protocol):
    def find(self, clip: Clip) -> NDArray[Any] | None:
        """None if the source has nothing for the clip. Raises ValueError if what it has is damaged."""

    def example_id(self) -> str:
        """One of its ids, to show the user when they don't match the manifest's."""

    def close(self) -> None: ...
