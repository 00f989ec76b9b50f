"""How a config names something in the user's code."""

from typing import NamedTuple, Self


class Reference(NamedTuple):
    """`train.py:score` or `package.module:Model`."""

    source: str
    attribute: str

    @classmethod
    def parse(cls, name: str) -> Self:
        source, _, attribute = name.rpartition(":")
        return cls(source, attribute)

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    @property
    def package(self) -> str:
        """The top-level module, where it is no file."""
        return self.source.partition(".")[0]
