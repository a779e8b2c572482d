"""A data set in figures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Literal

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Codes, Domains, Doubles
from xdcf.data.clock import date_of
from xdcf.data.ids import Entities
from xdcf.data.index import Index
from xdcf.data.overlap import overlap
from xdcf.data.repeats import find_repeats
from xdcf.report.description import description_page
from xdcf.report.page import Displayable, Page

if TYPE_CHECKING:
    from xdcf.data.events import Events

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
        text = [self.summary, *self.notes]
        return description_page(text, self.table, self.levels, self.shared_users, self.shared_items)

    def __repr__(self) -> str:
        named = bool(self.table["domain"].any())
        table = self.table if named else self.table.drop(columns="domain")
        parts = [
            self.summary,
            table.to_string(index=False, na_rep="", float_format="{:.3g}".format),
        ]
        levels = None if self.levels is None else self.levels.rename(columns="{:g}".format)
        for title, frame in [
            ("Ratings at each level", levels),
            ("Events of each kind", self.kinds),
        ]:
            if frame is not None:
                counts = frame.to_string(index=named, na_rep="", float_format="{:.0f}".format)
                parts.append(f"{title}:\n{counts}")
        for role, frame in [("Users", self.shared_users), ("Items", self.shared_items)]:
            if frame is not None and 2 < len(frame) <= _MOST_DOMAINS_COMPARED:
                parts.append(f"{role} in common:\n{frame.to_string()}")
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))


def description_of(events: "Events", unit: Literal["events", "ratings"]) -> Description:
    """The figures of a data set whose rows are called ``unit``."""
    index, names, count = events.index, list(events.domains), len(events.domains)
    summary = [
        f"{len(events):,} {unit} by {len(index.users):,} users of {len(index.items):,} items"
    ]
    summary[0] += f", in {count} domains. {_SHARING[index.shared]}" if count > 1 else "."
    known = events.user >= 0
    sides = {
        "users": (index.users, events.user[known], events.domain[known]),
        "items": (index.items, events.item, events.domain),
    }
    common = {role: overlap(*side, count) for role, side in sides.items()}
    table = pd.DataFrame({"domain": names, unit: np.bincount(events.domain, minlength=count)})
    table["users"], table["items"] = (matrix.diagonal() for matrix in common.values())

    repeats: Array = np.zeros(count)
    levels, kinds = None, None
    if unit == "events":
        found = find_repeats(events.pairs)
        repeats = np.bincount(events.domain[found.rows[found.starts]], found.sizes - 1, count)
        table["repeats"] = repeats / table[unit]
        summary.append(f"{found.count / max(len(events), 1):.1%} repeat an earlier user and item.")
    if events.rating is not None and index.rated.any():
        figures, levels = _rating_figures(index, events.rating, events.domain)
        table = table.assign(**figures)
    if events.kind is not None:
        cells = _counts(events.domain, events.kind, count, len(events.kinds))
        kinds = pd.DataFrame(cells, names, list(events.kinds))
    table["density"] = (table[unit] - repeats) / table["users"] / table["items"]

    shared = {}
    for role, side in sides.items():
        if side[0].shared and count > 1:
            shared[role], alone = pd.DataFrame(common[role], names, names), _alone(*side, count)
            table[f"shared_{role}"] = common[role].diagonal() - alone
            summary.append(f"{len(side[0]) - alone.sum():,} {role} appear in more than one domain.")
    if events.timestamp is not None:
        summary.append(_period(events.timestamp))
    if events.review is not None:
        summary.append(f"{len(events) - events.review.null_count:,} have a review.")
    text = " ".join(filter(None, summary))
    return Description(
        text, table, levels, kinds, shared.get("users"), shared.get("items"), events.notes
    )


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
        cells += _counts(domain, level, count, widest)
        sums += np.bincount(domain, values, count)
        likes += np.bincount(domain, index.is_like(values, domain), count)
    scales, rated = index.scale_by_domain.values(), cells.sum(axis=1)
    by_level = [
        dict(zip(scale.levels, counts, strict=False)) if scale else {}
        for scale, counts in zip(scales, cells, strict=True)
    ]
    with np.errstate(invalid="ignore"):  # a domain may have no ratings
        figures = {
            "ratings": rated.astype(np.int64),
            "scale": np.array([str(scale or "") for scale in scales]),
            "mean": sums / rated,
            "likes": likes / rated,
        }
    return figures, pd.DataFrame(by_level, list(index.domains), index.levels)


def _counts(domain: Domains, code: Array, domain_count: int, width: int) -> Array:
    """How many rows each domain has of each code."""
    cells = np.bincount(domain.astype(np.intp) * width + code, minlength=domain_count * width)
    return cells.reshape(domain_count, width)


def _alone(entities: Entities, codes: Codes, domain: Domains, domain_count: int) -> Array:
    """How many of each domain's users or items appear in no other."""
    several = np.zeros(len(entities), bool)
    several[codes[entities.home[codes] != domain]] = True
    return np.bincount(entities.home[~several], minlength=domain_count)


def _period(timestamp: Doubles) -> str:
    first, last = (extreme.reduce(timestamp, initial=np.nan) for extreme in (np.fmin, np.fmax))
    if np.isnan(first):
        return ""
    if last < _EARLIEST_DATE:
        return f"Timestamps run from {first:.10g} to {last:.10g}."
    return f"They run from {date_of(first)} to {date_of(last)}."
