"""The page that describes a data set."""

from collections.abc import Sequence
from typing import Final

import pandas as pd

from xdcf.report import plots
from xdcf.report.page import Page, Plot, Section

# Past this many domains, their levels share one grid.
_MOST_PANELS: Final = 6


def description_page(
    lead: Sequence[str],
    table: pd.DataFrame,
    levels: pd.DataFrame | None,
    shared_users: pd.DataFrame | None,
    shared_items: pd.DataFrame | None,
) -> Page:
    """Every frame has a row for each domain. ``table`` begins with its name and its row count."""
    unit = str(table.columns[1])
    largest = table.nlargest(plots.MOST_ROWS, unit)["domain"].tolist()
    cut = f" The plots show the {len(largest)} largest domains." * (len(table) > len(largest))
    overlaps = [
        plots.grid(f"{role} in common", frame.loc[largest, largest], "{:,.0f}")
        for role, frame in [("Users", shared_users), ("Items", shared_items)]
        if frame is not None
    ]
    sizes = f"Density is the share of all pairs of a user and an item that have {unit}."
    if "likes" in table:
        sizes += " Likes is the share of ratings that count as a like."
    return Page(
        f"The {unit}",
        lead,
        [
            Section("Sizes", sizes, table=table if any(largest) else table.drop(columns="domain")),
            Section("Levels", f"How people use the scale.{cut}", _levels(levels, largest)),
            Section("Overlap", f"The diagonal counts each domain's own.{cut}", overlaps),
        ],
    )


def _levels(levels: pd.DataFrame | None, domains: list[str]) -> list[Plot]:
    if levels is None:
        return []
    levels = levels.reindex(domains).dropna(how="all").dropna(axis=1, how="all")
    if len(levels) <= _MOST_PANELS:
        return [
            plots.shares(str(name) or "All ratings", row.dropna())
            for name, row in levels.iterrows()
        ]
    shares = levels.div(levels.sum(axis=1), axis=0).rename(columns="{:g}".format)
    return [plots.grid("Share of each domain's ratings", shares, "{:.0%}")]
