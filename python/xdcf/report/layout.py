"""What a page is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Final

import pandas as pd

from xdcf.evaluation.uncertainty import format_p

_HEADINGS: Final = {"p_t": "p (t-test)", "p_users": "p (users)"}


@dataclass(frozen=True)
class Plot:
    title: str
    base64: str  # of an SVG image
    wide: bool = False


@dataclass(frozen=True)
class Section:
    """Left out of the page if it has neither plots nor a table."""

    title: str
    caption: str
    plots: Sequence[Plot] = ()
    table: pd.DataFrame | None = None

    @property
    def header(self) -> list[tuple[str, bool]]:
        """Each column's name, and whether it holds text."""
        assert self.table is not None
        numeric = pd.api.types.is_numeric_dtype
        return [
            (_HEADINGS.get(str(name), str(name).replace("_", " ")), not numeric(kind))
            for name, kind in self.table.dtypes.items()
        ]

    @property
    def rows(self) -> list[list[tuple[str, bool]]]:
        assert self.table is not None
        header = self.header
        return [
            [(_cell(name, value), text) for (name, text), value in zip(header, row, strict=True)]
            for row in self.table.itertuples(index=False)
        ]


@dataclass(frozen=True)
class Page:
    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    verdict: str = ""


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if column.split()[0] == "p":
        return format_p(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:.2g}" if column == "density" else f"{value:.4f}"
