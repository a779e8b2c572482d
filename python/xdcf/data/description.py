"""A data set in figures."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Doubles
from xdcf.data.index import Index, Pairs
from xdcf.data.overlap import overlap
from xdcf.display import Displayable

_SHARING: Final = {
    "users": "Users are shared; items belong to their domain.",
    "items": "Items are shared; users belong to their domain.",
    "both": "Users and items are shared.",
    "none": "Users and items belong to their domain; nothing is shared.",
}
_BLOCK: Final = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Description(Displayable):
    """What ``Ratings.describe`` finds. Every frame has one row for each domain."""

    summary: str
    table: pd.DataFrame  # sizes, scale, mean, share of likes, density, shared users or items
    levels: pd.DataFrame  # the number of ratings at each level; NaN off the domain's scale
    shared_users: pd.DataFrame | None  # in common with each domain; None if they are not shared
    shared_items: pd.DataFrame | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        named = self.table["domain"].any()
        table = self.table if named else self.table.drop(columns="domain")
        levels = self.levels.rename(columns="{:g}".format)
        parts = [
            self.summary,
            table.to_string(index=False, float_format="{:.3g}".format),
            "Ratings at each level:\n"
            + levels.to_string(index=bool(named), na_rep="", float_format="{:.0f}".format),
        ]
        for role, frame in [("Users", self.shared_users), ("Items", self.shared_items)]:
            if frame is not None and 2 < len(frame) <= 8:
                parts.append(f"{role} in common:\n{frame.to_string()}")
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))


def describe(
    index: Index,
    pairs: Pairs,
    rating: Doubles,
    timestamp: Doubles | None,
    review: pa.LargeStringArray | None,
    notes: tuple[str, ...],
) -> Description:
    names, count = list(index.domains), len(index.domains)
    widest = int(index.level_counts.max())
    cells, sums, likes = np.zeros(count * widest), np.zeros(count), np.zeros(count)
    for start in range(0, len(rating), _BLOCK):
        values, domain = rating[start : start + _BLOCK], pairs.domain[start : start + _BLOCK]
        level = index.to_levels(index.to_stars(values, domain), domain)
        cells += np.bincount(domain.astype(np.intp) * widest + level, minlength=len(cells))
        sums += np.bincount(domain, values, count)
        likes += np.bincount(domain, index.is_like(values, domain), count)
    by_level = cells.reshape(count, widest)
    rows = by_level.sum(axis=1)
    levels = pd.DataFrame(
        [dict(zip(s.levels, n, strict=False)) for s, n in zip(index.scales, by_level, strict=True)],
        names,
        index.levels,
    )

    users = overlap(index.users, pairs.user, pairs.domain, count)
    items = overlap(index.items, pairs.item, pairs.domain, count)
    with np.errstate(invalid="ignore"):  # a split may leave a domain without rows
        table = pd.DataFrame(
            {
                "domain": names,
                "ratings": rows.astype(np.int64),
                "users": users.diagonal(),
                "items": items.diagonal(),
                "scale": [str(scale) for scale in index.scales],
                "mean": sums / rows,
                "likes": likes / rows,
                "density": rows / users.diagonal() / items.diagonal(),
            }
        )

    summary = [
        f"{len(rating):,} ratings by {len(index.users):,} users of {len(index.items):,} items"
    ]
    summary[0] += f", in {count} domains. {_SHARING[index.shared]}" if count > 1 else "."
    common: list[pd.DataFrame | None] = []
    for role, entities, codes, matrix in [
        ("users", index.users, pairs.user, users),
        ("items", index.items, pairs.item, items),
    ]:
        common.append(pd.DataFrame(matrix, names, names) if entities.shared and count > 1 else None)
        if common[-1] is not None:
            several = np.zeros(len(entities), bool)
            several[codes[entities.home[codes] != pairs.domain]] = True
            alone = np.bincount(entities.home[~several], minlength=count)
            table[f"shared_{role}"] = matrix.diagonal() - alone
            summary.append(f"{several.sum():,} {role} stand in more than one domain.")
    if timestamp is not None:
        summary.append(_period(timestamp))
    if review is not None:
        summary.append(f"{len(review) - review.null_count:,} have a review.")
    return Description(" ".join(filter(None, summary)), table, levels, common[0], common[1], notes)


def _period(timestamp: Doubles) -> str:
    first, last = (extreme.reduce(timestamp, initial=np.nan) for extreme in (np.fmin, np.fmax))
    if np.isnan(first):
        return ""
    if last < 1e8:  # counters or day numbers, which order the rows and are no dates
        return f"Timestamps run from {first:.10g} to {last:.10g}."
    days = [np.datetime64(int(moment // 86400), "D") for moment in (first, last)]
    return f"Rated from {days[0]} to {days[1]}."
