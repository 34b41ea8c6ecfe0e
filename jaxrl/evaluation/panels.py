"""Panels that draw themselves: side by side in one figure, or each as an SVG for a page."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 5.6
_LEGEND_LETTERS = 84
_LINE_LETTERS = 28


class Panel(NamedTuple):
    """A plot with its own title and legend.

    Attributes:
        draw: Draws on matplotlib's axes.
        legend: A colour for each label.
        height: In inches, without the legend.
    """

    title: str
    draw: Callable[[Any], None]
    legend: Mapping[str, Any] = {}
    height: float = 2.8


def shortened(names: Sequence[str], most: int = 2 * _LINE_LETTERS) -> list[str]:
    """Returns names of at most `most` letters. Those that are then the same end in their place."""

    def cut(name: str, room: int) -> str:
        return name if len(name) <= room else f"{name[: (room - 1) // 2]}…{name[-(room // 2) :]}"

    short = [cut(name, most) for name in names]
    return [
        f"{cut(name, most - 5)} ({n + 1})" if short.count(short[n]) > 1 else short[n]
        for n, name in enumerate(names)
    ]


def escaped(text: str) -> str:
    """Keeps users' text from reaching matplotlib as control codes, or as a formula."""
    return "".join(c if c.isprintable() else "?" for c in text).replace("$", r"\$")


def name_rows(axes: Any, names: Sequence[str]) -> None:
    """Labels a row for each name, from the top down."""
    wrapped = ["\n".join(map(escaped, _lines(name))) for name in shortened(names)]
    axes.set_yticks(range(len(names)), wrapped, fontsize=8, linespacing=0.95)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _lines(name: str) -> list[str]:
    """Splits a long name in two, after a comma if there is one near its middle."""
    if len(name) <= _LINE_LETTERS:
        return [name]
    commas = (n + 1 for n, letter in enumerate(name) if letter == ",")
    fitting = (n for n in commas if max(n, len(name) - n) <= _LINE_LETTERS + 4)
    split = max(fitting, default=len(name) // 2)
    return [name[:split], name[split:]]


def rows_height(count: int) -> float:
    return 1.0 + 0.27 * max(count, 3)


def count_ticks(axis: Any) -> None:
    """Gives an axis a few whole numbers, as in 250k."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    if max(axis.get_view_interval()) >= 10_000:
        axis.set_major_formatter(EngFormatter(sep=""))


def percent_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


def _legend_shape(panel: Panel) -> tuple[int, int]:
    """Returns the columns and the rows of a legend that is no wider than its panel."""
    widest = max(map(len, shortened([*panel.legend])), default=0)
    columns = max(_LEGEND_LETTERS // (widest + 6), 1)
    return columns, -(-len(panel.legend) // columns)


def _height(panel: Panel) -> float:
    rows = _legend_shape(panel)[1]
    return panel.height + (0.15 + 0.17 * rows if rows else 0)


def _draw(panel: Panel, figure: Any) -> None:
    from matplotlib.patches import Patch

    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    axes.tick_params(labelsize=9)
    axes.xaxis.label.set_size(9)
    panel.draw(axes)
    figure.suptitle(escaped(panel.title), fontsize=10.5, x=0.01, ha="left", fontweight="bold")
    if panel.legend:
        figure.legend(
            [Patch(color=colour) for colour in panel.legend.values()],
            [*map(escaped, shortened([*panel.legend]))],
            loc="outside lower center",
            ncols=_legend_shape(panel)[0],
            frameon=False,
            fontsize=8,
            handlelength=1,
            columnspacing=1.2,
        )


def figure_of(panels: Sequence[Panel]) -> "Figure":
    """Returns one figure with the panels in two columns."""
    from matplotlib.figure import Figure

    heights = [max(map(_height, panels[n : n + 2])) for n in range(0, len(panels), 2)] or [1.0]
    figure = Figure(figsize=(2 * _WIDTH, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), 2, height_ratios=heights)
    for place, panel in enumerate(panels):
        _draw(panel, figure.add_subfigure(grid[place]))
    return figure


def svg_of(panel: Panel) -> str:
    """Returns an <svg> element, whose words are text that can be searched and read aloud."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_WIDTH, _height(panel)), layout="constrained")
    _draw(panel, figure)
    with (
        matplotlib.rc_context({"svg.fonttype": "none"}),
        warnings.catch_warnings(),
        io.StringIO() as drawing,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", metadata=unsigned)
        return "<svg" + drawing.getvalue().partition("<svg")[2]
