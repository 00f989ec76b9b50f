"""What the page is made of. All but a chart's SVG is plain text, which the template escapes."""

import json
from dataclasses import dataclass, field
from typing import Any

from flocktune.orchestrator.analysis.tables import Table


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    caption: str = ""


@dataclass(frozen=True)
class ShadedTable(Table):
    shades: list[list[float]] = field(default_factory=list)  # from 0 to 1, for each cell after the first column


@dataclass(frozen=True)
class Row:
    """Side by side, where the window is wide enough."""

    blocks: list["Block"]


Block = str | Chart | Table | Row


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def shown(value: Any) -> str:
    """A parameter's value, or a score of any size."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
