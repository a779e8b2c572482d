"""The papers' figures, drawn from tables with one row for each point."""

import math
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

_MARKERS = "osD^vPX*<>"


@rc_context({"text.parse_math": False})
def lines(
    table: pd.DataFrame, x: str, y: str, line: str, panel: str | None = None, log_x: bool = False
) -> Figure:
    """``y`` against ``x``: one line for each value of ``line``, one panel for each of ``panel``.

    Columns ``low`` and ``high``, if there are any, are drawn as a band.
    """
    panels: list[Any] = list(table.groupby(panel, sort=False)) if panel else [("", table)]
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((3.6 * columns + 2.6, 3.2 * rows), layout="constrained")
    names, handles = list(table[line].unique()), {}
    for place, (title, part) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel=x, ylabel=y)
        for name, points in part.groupby(line, sort=False):
            at = names.index(name)
            marker = _MARKERS[at % len(_MARKERS)] if len(points) <= 20 else ""
            (handles[name],) = axes.plot(points[x], points[y], f"C{at % 10}", marker=marker, ms=4)
            if "low" in points:
                band = points["low"], points["high"]
                axes.fill_between(points[x], *band, color=f"C{at % 10}", alpha=0.12, linewidth=0)
        if log_x:
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(ticks := part[x].unique()) <= 10:
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), map(str, handles), loc="outside right upper", frameon=False)
    return figure


@rc_context({"text.parse_math": False})
def bars(heights: pd.DataFrame, label: str) -> Figure:
    """A group of bars for each row, with one bar for each column."""
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = heights.plot.bar(ax=figure.add_subplot(), ylabel=label, rot=0, width=0.8, legend=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
