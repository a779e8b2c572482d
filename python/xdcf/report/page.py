"""What a page is made of, and how it becomes HTML."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype

from xdcf.output_files import replacing

# A title and some lists by heading. An entry is a name, and whether it is marked.
Card: TypeAlias = tuple[str, dict[str, list[tuple[str, bool]]]]


class Plot(NamedTuple):
    title: str
    base64: str  # of an SVG image
    wide: bool = False


class Section(NamedTuple):
    """Left out of the page if it has nothing but its caption."""

    title: str
    caption: str
    plots: Sequence[Plot] = ()
    table: pd.DataFrame | None = None
    cards: Sequence[Card] = ()


class Page(NamedTuple):
    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    verdict: str = ""
    byline: str = ""
    key: str = ""  # explains the terms of the lead

    def html(self, fragment: bool = False) -> str:
        from jinja2 import StrictUndefined, Template

        options: Any = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
        text = Path(__file__).with_name("page.html").read_text("utf-8")
        template = Template(text, undefined=StrictUndefined, **options)
        return template.render(page=self, fragment=fragment, cell=_cell, numeric=is_numeric_dtype)


class Displayable(ABC):
    """A result that draws itself, as a page or in a notebook."""

    @abstractmethod
    def page(self) -> Page:
        """What to show, and in what order."""

    def to_html(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> str:
        """One self-contained HTML page.

        Args:
            path: A file to write it to as well. It may be new, empty, or an earlier page.
            force: Replace the file whatever it holds.
        """
        html = self.page().html()
        if path is not None:
            with replacing(Path(path), "page", force=force) as file:
                file.write(html.encode())
        return html

    def _repr_html_(self) -> str:
        return self.page().html(fragment=True)


def format_p(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def format_intervals(table: pd.DataFrame, name: str, form: str) -> list[str]:
    """A column's values, each with ``name_low`` and ``name_high`` if it has them."""
    return [
        f"{value:{form}}" + ("" if pd.isna(low) else f" [{low:{form}}, {high:{form}}]")
        for value, low, high in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    ]


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if column == "p":
        return format_p(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:.2g}" if column == "density" else f"{value:.4f}"
