"""Small plots, one panel each, so that a page can set them side by side or one under another."""

from __future__ import annotations

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np
import pandas as pd

from xdcf.report.page import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most rows that a grid can show. Tables keep them all.
MOST_ROWS: Final = 30

_WIDTH: Final = 4.6
_GREY: Final = "#8c959f"
_MARKERS: Final = "osD^vPX*<>"
_STYLE: Final = Path(__file__).with_suffix(".mplstyle")


@contextmanager
def _figure(title: str, height: float = 2.3, width: float = _WIDTH) -> Iterator[Any]:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = Figure((width, height), layout="constrained")
        figure.suptitle(_labels([title], int(10.5 * width))[0], size=10.5, weight="bold")
        yield figure


def _plot(draw: Callable[..., None]) -> Callable[..., Plot]:
    """Turn a function that draws on axes into one that takes a title and gives the image."""

    @wraps(draw)
    def image(title: str, *arguments: Any) -> Plot:
        with _figure(title) as figure:
            draw(figure.add_subplot(), *arguments)
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
        return Plot(title, b64encode(svg.getvalue()).decode(), figure.get_figwidth() > _WIDTH)

    return image


@_plot
def shares(axes: Axes, counts: pd.Series[float]) -> None:
    """The share of the ratings at each level."""
    levels = counts.index.to_numpy(float)
    axes.bar(levels, counts / max(counts.sum(), 1), 0.8 * np.diff(levels).min())
    if len(levels) <= 11:
        axes.set_xticks(levels, [f"{level:g}" for level in levels])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel="rating", ylabel="share of ratings")


@_plot
def grid(axes: Axes, cells: pd.DataFrame, form: str, low: float = 0, high: float = 0) -> None:
    """A matrix in shades, with its figures where they fit. ``high`` defaults to the largest."""
    rows, columns = cells.shape
    large = max(rows, columns) > 8
    _resize(axes, 1.6 + (0.2 if large else 0.4) * rows, 8 if large else _WIDTH)
    values = cells.to_numpy(float)
    high = high or float(np.nanmax(values, initial=0)) or 1
    mesh = axes.pcolormesh(values, cmap="RdBu" if low < 0 else "Blues", vmin=low, vmax=high)
    names = _labels(cells.columns, 14)
    slanted = sum(map(len, names)) > (70 if large else 32)
    axes.set_xticks(np.arange(columns) + 0.5, names, rotation=90 if slanted else 0)
    axes.set_yticks(np.arange(rows) + 0.5, _labels(cells.index))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if columns > (12 if large else 6):
        axes.figure.colorbar(mesh, format=lambda value, _: form.format(value), aspect=40)
        return
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink, text = "white" if abs(value) > 0.6 * high else "black", form.format(value)
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink)


@_plot
def intervals(
    axes: Axes, table: pd.DataFrame, by: str, series: str, labels: tuple[str, str], band: float = 0
) -> None:
    """``value`` from ``low`` to ``high``, in one row for each of ``by`` and one colour a series.

    ``series`` may be blank. ``band`` shades that far on each side of 0.
    """
    places = {name: place for place, name in enumerate(table[by].unique())}
    parts: list[Any] = list(table.groupby(series, sort=False)) if series else [("", table)]
    _resize(axes, 1.3 + 0.3 * (len(parts) > 1) + len(places) * (0.2 + 0.1 * len(parts)))
    handles = []
    for at, (name, part) in enumerate(parts):
        height = part[by].map(places) + (at - (len(parts) - 1) / 2) * 0.7 / len(parts)
        colour = _GREY if name == "control" else f"C{at % 10}"
        axes.hlines(height, part["low"], part["high"], colour)
        handles += axes.plot(part["value"], height, _MARKERS[at % 10], color=colour, ms=5)
    if band:
        axes.axvspan(-band, band, color="#d8dee4", zorder=0)
        axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(places)), _labels(places))
    axes.set(ylim=(len(places) - 0.5, -0.5), xlabel=labels[0], ylabel=labels[1])
    axes.locator_params("x", nbins=5)
    axes.grid(axis="x", color="#e6e9ed")
    _legend(axes, handles, [name for name, _ in parts])


@_plot
def calibration(axes: Axes, bins: pd.DataFrame) -> None:
    """How often each level was given, against its predicted probability."""
    _resize(axes, 3.4)
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, zorder=0)
    parts = list(bins.groupby("level"))
    handles = [axes.plot(p["predicted"], p["observed"], "o-", ms=3, lw=1)[0] for _, p in parts]
    end = min(1.05 * bins[["predicted", "observed"]].to_numpy().max(), 1)
    axes.set(xlim=(0, end), ylim=(0, end), xlabel="predicted probability", ylabel="observed share")
    if len(parts) <= 10:
        _legend(axes, handles, [f"{level:g}" for level, _ in parts])


@_plot
def losses(axes: Axes, steps: pd.DataFrame) -> None:
    axes.plot(steps["step"], steps["loss"])
    axes.locator_params("x", nbins=6, integer=True)
    axes.set(xlabel="pass over the ratings", ylabel="training loss")


def trial_picture(looks: pd.DataFrame, title: str) -> bytes:
    """A PNG of each ``measure``: its ``gain`` over ``time``, from ``low`` to ``high``."""
    with _figure(title, 1 + 2 * looks["measure"].nunique(), 7) as figure:
        panels = figure.subplots(looks["measure"].nunique(), sharex=True, squeeze=False)[:, 0]
        for axes, (measure, own) in zip(panels, looks.groupby("measure"), strict=True):
            times = pd.to_datetime(own["time"], unit="s")
            axes.fill_between(times, own["low"], own["high"], alpha=0.2, lw=0)
            axes.plot(times, own["gain"])
            axes.axhline(0, color="black", linewidth=0.8)
            if own["gain"].isna().all():
                axes.text(0.5, 0.7, "Too few buyers so far", ha="center", transform=axes.transAxes)
            axes.yaxis.set_major_formatter("{x:+g}")
            axes.set(xlim=(times.min(), times.max()), ylabel=f"gain in {measure}\nfor each user")
        figure.supxlabel("UTC. The difference is clear once the band leaves the line at 0.", size=9)
        figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return png.getvalue()


def _legend(axes: Axes, handles: list[Any], names: list[Any]) -> None:
    labels = _labels(names)
    if len(labels) > 1:
        columns = max(48 // (max(map(len, labels)) + 6), 1)
        place: Final = "outside lower center"
        axes.figure.legend(handles, labels, loc=place, ncols=columns, columnspacing=1)


def _resize(axes: Axes, height: float, width: float = _WIDTH) -> None:
    axes.figure.figure.set_size_inches(width, height)


def _labels(names: Iterable[Any], longest: int = 20) -> list[str]:
    """Short enough to fit, and without the control characters that XML forbids."""
    texts = ["".join(x if x.isprintable() else " " for x in str(name)) for name in names]
    return [text if len(text) <= longest else text[: longest - 1] + "…" for text in texts]
