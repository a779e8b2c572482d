"""A data set in figures."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pandas as pd
import scipy

from xdcf.arrays import Array, Codes, Domains, Doubles, cross_counts
from xdcf.data.clock import date_of
from xdcf.data.ids import Entities
from xdcf.data.index import Index, Pairs
from xdcf.data.matching import find_repeats
from xdcf.data.table import Table
from xdcf.messages import joined
from xdcf.report import plots
from xdcf.report.page import Displayable, Page, Plot, Section

_SHARING: Final = {
    "users": "Users are shared; items belong to their domain.",
    "items": "Items are shared; users belong to their domain.",
    "both": "Users and items are shared.",
    "none": "Users and items belong to their domain; nothing is shared.",
}
# Rows are counted in blocks, since the temporary arrays would outweigh the data.
_BLOCK_ROWS: Final = 1 << 20
# In seconds this is 1973. Smaller timestamps are counters, which order the rows and are no dates.
_EARLIEST_DATE: Final = 1e8
_MOST_DOMAINS_COMPARED: Final = 8
_MOST_PANELS: Final = 6  # past this many domains, their levels share one grid


@dataclass(frozen=True, eq=False, repr=False)
class Description(Displayable):
    """What ``describe`` finds. Every frame has one row for each domain."""

    summary: str
    table: pd.DataFrame  # sizes, repeats, scale, mean, share of likes, density, shared IDs
    levels: pd.DataFrame | None  # the number of ratings at each level; NaN off the domain's scale
    kinds: pd.DataFrame | None  # the number of events of each kind
    shared_users: pd.DataFrame | None  # in common with each domain; None if they are not shared
    shared_items: pd.DataFrame | None
    notes: tuple[str, ...]

    def page(self) -> Page:
        """The same figures, to be drawn."""
        unit = str(self.table.columns[1])
        largest = self.table.nlargest(plots.MOST_ROWS, unit)["domain"].tolist()
        has_more = len(self.table) > len(largest)
        shown = f" The plots show the {len(largest)} largest domains." if has_more else ""
        frames = self._overlaps.items()
        overlaps = [plots.grid(title, x.loc[largest, largest], "{:,.0f}") for title, x in frames]
        sizes = f"Density is the share of all pairs of a user and an item that have {unit}."
        if "likes" in self.table:
            sizes += " Likes is the share of ratings that count as a like."
        sections = [
            Section("Sizes", sizes, table=self._shown_table),
            Section("Levels", f"How people use the scale.{shown}", self._level_plots(largest)),
            Section("Overlap", f"The diagonal counts each domain's own.{shown}", overlaps),
        ]
        return Page(f"The {unit}", [self.summary, *self.notes], sections)

    def __repr__(self) -> str:
        sizes = self._shown_table.to_string(index=False, na_rep="", float_format="{:.3g}".format)
        parts, named = [self.summary, sizes], "domain" in self._shown_table
        levels = None if self.levels is None else self.levels.rename(columns="{:g}".format)
        frames = {"Ratings at each level": levels, "Events of each kind": self.kinds}
        for title, frame in frames.items():
            if frame is not None:
                counts = frame.to_string(index=named, na_rep="", float_format="{:.0f}".format)
                parts.append(f"{title}:\n{counts}")
        if 2 < len(self.table) <= _MOST_DOMAINS_COMPARED:
            parts += [f"{title}:\n{frame.to_string()}" for title, frame in self._overlaps.items()]
        return joined("\n\n", filter(None, [*parts, joined("\n", self.notes)]))

    @property
    def _shown_table(self) -> pd.DataFrame:
        return self.table if self.table["domain"].any() else self.table.drop(columns="domain")

    @property
    def _overlaps(self) -> dict[str, pd.DataFrame]:
        frames = {"Users in common": self.shared_users, "Items in common": self.shared_items}
        return {title: frame for title, frame in frames.items() if frame is not None}

    def _level_plots(self, domains: list[str]) -> list[Plot]:
        if self.levels is None:
            return []
        levels = self.levels.reindex(domains).dropna(how="all").dropna(axis=1, how="all")
        if len(levels) <= _MOST_PANELS:
            rows = levels.iterrows()
            return [plots.shares(str(name) or "All ratings", row.dropna()) for name, row in rows]
        shares = levels.div(levels.sum(axis=1), axis=0).rename(columns="{:g}".format)
        return [plots.grid("Share of each domain's ratings", shares, "{:.0%}")]


def description_of(
    rows: Table, pairs: Pairs, index: Index, unit: str, notes: tuple[str, ...]
) -> Description:
    """The figures of some rows, which are called ``unit`` and have the codes ``pairs``."""
    names, count, domain = list(index.domains), len(index.domains), pairs.domain
    summary = [f"{len(rows):,} {unit} by {len(index.users):,} users of {len(index.items):,} items"]
    summary[0] += f", in {count} domains. {_SHARING[index.shared]}" if count > 1 else "."
    sides = {"users": (index.users, pairs.user), "items": (index.items, pairs.item)}
    overlaps = {role: _overlap(*side, domain, count) for role, side in sides.items()}
    table = pd.DataFrame({"domain": names, unit: np.bincount(domain, minlength=count)})
    table["users"], table["items"] = (common.diagonal() for common, _ in overlaps.values())

    repeats: Array = np.zeros(count)
    levels, kinds = None, None
    if unit == "events":
        found = find_repeats(pairs)
        repeats = np.bincount(domain[found.rows[found.starts]], found.sizes - 1, count)
        table["repeats"] = repeats / table[unit]
        summary.append(f"{found.count / max(len(rows), 1):.1%} repeat an earlier user and item.")
    if rows.rating is not None and index.rated.any():
        figures, levels = _rating_figures(index, rows.rating, domain)
        table = table.assign(**figures)
    if rows.kind is not None:
        cells = cross_counts(domain, rows.kind.codes, (count, len(rows.kind.names)))
        kinds = pd.DataFrame(cells, names, rows.kind.names.to_pylist())
    table["density"] = (table[unit] - repeats) / table["users"].replace(0, np.nan) / table["items"]

    shared = {}
    for role, (common, alone) in overlaps.items():
        entities = sides[role][0]
        if entities.shared and count > 1:
            shared[role] = pd.DataFrame(common, names, names)
            table[f"shared_{role}"] = common.diagonal() - alone
            several = len(entities) - alone.sum()
            summary.append(f"{several:,} {role} appear in more than one domain.")
    if rows.timestamp is not None and not np.isnan(rows.timestamp).all():
        first, last = np.nanmin(rows.timestamp), np.nanmax(rows.timestamp)
        dates = f"They run from {date_of(first)} to {date_of(last)}."
        counters = f"Timestamps run from {first:.10g} to {last:.10g}."
        summary.append(counters if last < _EARLIEST_DATE else dates)
    if rows.review is not None:
        summary.append(f"{len(rows) - rows.review.null_count:,} have a review.")
    text = " ".join(summary)
    return Description(text, table, levels, kinds, shared.get("users"), shared.get("items"), notes)


def _rating_figures(
    index: Index, rating: Doubles, domains: Domains
) -> tuple[dict[str, Array], pd.DataFrame]:
    """Each domain's number of ratings, scale, mean and share of likes, and its counts by level."""
    count, widest = len(index.domains), int(index.level_counts.max())
    cells, sums, likes = np.zeros((count, widest)), np.zeros(count), np.zeros(count)
    for start in range(0, len(rating), _BLOCK_ROWS):
        rows = start + np.flatnonzero(~np.isnan(rating[start : start + _BLOCK_ROWS]))
        values, domain = rating[rows], domains[rows]
        level = index.to_levels(index.to_stars(values, domain), domain)
        cells += cross_counts(domain, level, (count, widest))
        sums += np.bincount(domain, values, count)
        likes += np.bincount(domain, index.is_like(values, domain), count)
    scales, rated = index.scale_by_domain.values(), cells.sum(axis=1)
    by_level = [
        dict(zip(scale.levels, counts, strict=False)) if scale else {}
        for scale, counts in zip(scales, cells, strict=True)
    ]
    with np.errstate(invalid="ignore"):  # a domain may have no ratings
        means = {"mean": sums / rated, "likes": likes / rated}
    names = np.array([str(scale or "") for scale in scales])
    figures = {"ratings": rated.astype(np.int64), "scale": names, **means}
    return figures, pd.DataFrame(by_level, list(index.domains), index.levels)


def _overlap(entities: Entities, codes: Codes, domain: Domains, count: int) -> tuple[Array, Array]:
    """How many users, or items, each two domains have in common; and each domain to itself."""
    if count == 1 or not entities.shared:
        alone = np.bincount(entities.home, minlength=count)
        return np.diag(alone), alone
    # Most rows are in their entity's home domain, which is known without them.
    away = np.flatnonzero(entities.are_away(codes, domain))
    alone = np.bincount(np.delete(entities.home, codes[away]), minlength=count)
    cells = np.append(np.arange(len(entities)), codes[away]), np.append(entities.home, domain[away])
    shape = len(entities), count
    present = scipy.sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape).astype(int)
    return (present.T @ present).toarray(), alone
