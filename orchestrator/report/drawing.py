"""Matplotlib, set up to give small SVGs whose text is text."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flocktune.orchestrator.analysis.tables import one_line

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, SKY, ORANGE, GREY, INK = "#0072b2", "#56b4e9", "#d55e00", "#9aa5b1", "#1f2933"
PALETTE = (BLUE, "#e69f00", "#009e73", ORANGE, "#cc79a7", SKY, INK, GREY)
STAR: dict[str, Any] = {"marker": "*", "linestyle": "", "color": ORANGE, "ms": 14, "mec": "white", "zorder": 4}
WIDE, HALF = 10.4, 5.05  # inches

_LONGEST_LABEL = 26
_STYLE = {
    # The browser sets the text, so it has every script's glyphs, and a name with dollars is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "flocktune",
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@contextmanager
def report_style() -> Iterator[None]:
    """Draw within it. A user's own matplotlibrc has no say."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the font here only measures the text
        yield


def panels(
    width: float,
    height: float,
    count: int = 1,
    columns: int = 1,
    *,
    left: float = 0.75,
    top: float = 0.2,
    share_y: bool = True,
) -> list[Axes]:
    """`height` is a row's, and all sizes are inches. Margins are fixed because fitting them doubles the time."""
    rows = -(-count // columns)
    figure = Figure((width, height * rows))
    below, gap = 0.52, 0.25 if share_y else 0.25 + left
    cell = (width - left + gap - 0.25) / columns
    grid = []
    for index in range(count):
        row, column = divmod(index, columns)
        x, y = left + column * cell, (rows - 1 - row) * height + below
        axes = figure.add_axes(
            (x / width, y / (height * rows), (cell - gap) / width, (height - below - top) / (height * rows))
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if column and share_y:
            axes.set_yticks([])
        grid.append(axes)
    return grid


def named_rows(names: Sequence[str], width: float = HALF, top: float = 0.1, row_height: float = 0.36) -> Axes:
    """Axes for horizontal bars, with name n at height n, from the top down."""
    labels = [label(name) for name in names]
    [axes] = panels(width, 0.65 + top + row_height * len(names), left=0.2 + 0.08 * max(map(len, labels)), top=top)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return axes


def label(name: str, longest: int = _LONGEST_LABEL) -> str:
    name = one_line(name)
    return name if len(name) <= longest else f"{name[: (longest - 1) // 2]}…{name[-(longest // 2) :]}"


def as_svg(axes: Axes) -> str:
    """The whole figure that holds these axes, as an element of an HTML page."""
    figure, content = axes.get_figure(root=True), io.StringIO()
    assert figure
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = content.getvalue()
    return text[text.index("<svg") :]
