"""Plots as SVG, in the colours of the page's theme. Legends are HTML, so a long name can wrap."""

import io
import re
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tellwhy.report.parts import COLOUR_COUNT, GREY, Line, Plot

DASHES = ((), (4, 2), (6, 2, 1, 2), (1, 2))

# matplotlib cannot write a CSS variable, so it draws in placeholders for `render_svg` to replace.
_VARIABLES = [*(f"c{n}" for n in range(GREY, COLOUR_COUNT)), "quiet", "line", "mark"]
_PLACEHOLDERS = {name: f"#0000{n:02x}" for n, name in enumerate(_VARIABLES, 1)}
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label with dollar signs stays text
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "ytick.major.size": 0,
    **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color"), _PLACEHOLDERS["line"]),
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.color"), _PLACEHOLDERS["quiet"]),
}


def get_nonempty_lines(plot: Plot) -> list[Line]:
    return [line for line in plot.lines if any(value is not None for value in line.y)]


def scale_to_unit_square(points: list[list[float]]) -> np.ndarray:
    extent = np.ptp(points, axis=0)
    return (points - np.min(points, axis=0)) / np.where(extent, extent, 1)


def render_svg(plot: Plot, plot_id: str) -> str:
    """`plot_id` is unique in the page, so that the element ids of two plots do not collide."""
    # The browser draws the text in its own fonts, so a glyph that matplotlib lacks is no loss.
    style = _STYLE | {"svg.hashsalt": plot_id}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
        figure = Figure((3.9, 2.6))
        axes = figure.add_axes((0.17, 0.18, 0.81, 0.79), xlabel=plot.x_label, ylabel=plot.y_label)
        has_integer_x = all(x == int(x) for line in plot.lines for x in line.x)
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=has_integer_x, min_n_ticks=1, steps=[1, 2, 5])
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
        for line in get_nonempty_lines(plot):
            _draw_line(axes, line)
        if plot.chosen_layer is not None:
            axes.axvline(plot.chosen_layer, color=_PLACEHOLDERS["mark"], lw=8, zorder=0)
        buffer, metadata = io.StringIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(buffer, format="svg", transparent=True, metadata=metadata)
    return re.sub(
        r"(?<=: )#0000(0[0-9a-f])(?=[;\"])",
        lambda match: f"var(--{_VARIABLES[int(match[1], 16) - 1]})",
        buffer.getvalue()[buffer.getvalue().index("<svg") :],
    )


def _draw_line(axes: Axes, line: Line) -> None:
    colour, y = _PLACEHOLDERS[f"c{line.colour}"], np.array(line.y, float)
    style: Any = {"color": colour, "dashes": DASHES[line.dash % len(DASHES)], "lw": 1.5}
    if not line.x:
        axes.axhline(y[0], **style)
    elif len(line.x) > len(y):
        axes.bar(line.x[:-1], y, 0.9 * np.diff(line.x), align="edge", color=colour)
    elif line.faint:
        axes.plot(line.x, y, color=colour, alpha=0.5, lw=0.8)
    else:
        axes.plot(line.x, y, marker="x" if line.dash else "o", ms=3.5, **style)
    if line.band:
        low, high = np.array(line.band).T
        axes.fill_between(line.x, low, high, color=colour, alpha=0.15, linewidth=0)
