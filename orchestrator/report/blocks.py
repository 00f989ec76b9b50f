"""What the page is made of. All but a chart's SVG is plain text, which the template escapes."""

from dataclasses import dataclass, field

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

    blocks: list[Block]


Block = str | Chart | Table | Row


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
