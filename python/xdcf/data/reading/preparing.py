"""From tables as they were read to ``Ratings``: bad rows, scales, sharing and repeated pairs."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xdcf import _core
from xdcf.arrays import Mask
from xdcf.data.ids import IdColumn, concatenate
from xdcf.data.index import MAX_DOMAINS, Sharing
from xdcf.data.overlap import check_overlap
from xdcf.data.ratings import Ratings
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.inference import Histogram, infer_scales
from xdcf.data.reading.repeats import Duplicates, Repeats, find_repeats
from xdcf.data.reading.scaling import (
    Likes,
    Scales,
    count_ratings,
    declared_scales,
    find_off_scale,
    with_likes,
)
from xdcf.data.scale import Scale
from xdcf.data.table import Table
from xdcf.errors import DataError, warn
from xdcf.thread_map import thread_map


@dataclass(frozen=True)
class Policy:
    """What to make of the rows."""

    scale: Scales = None
    like: Likes = None
    shared: Sharing = "users"
    checks_overlap: bool = False  # the sharing was declared, and not assumed
    duplicates: Duplicates | None = None
    drops_invalid: bool = False


@dataclass(frozen=True)
class Part:
    """One source, as it was read. Its arrays are its own, and will be written over."""

    table: Table
    faults: Faults
    missing: tuple[float, ...]
    scales: dict[str, Scale]  # those that it already has


def prepare(parts: dict[str | None, Part], policy: Policy) -> Ratings:
    """Join the parts, each under its domain's name or, under None, with its own domains.

    ``parts`` is emptied, so that each column can be freed as soon as its successor is made.
    """
    if len(parts) > MAX_DOMAINS:
        raise DataError(f"There are {len(parts):,} domains, and the limit is {MAX_DOMAINS:,}.")
    table, faults, keep, known = _join(parts, policy.drops_invalid)
    histograms = count_ratings(table, keep)
    declared = known | declared_scales(policy.scale, histograms)
    histograms = find_off_scale(table, keep, faults, histograms, declared)
    keep = faults.settle(policy.drops_invalid)
    if not histograms:
        raise DataError(" ".join(["There are no rows of ratings to read.", *faults.notes]))
    scales = infer_scales(
        histograms, {name: declared[name] for name in declared if name in histograms}
    )
    scales = with_likes(scales, policy.like)

    table = table if keep is None else only(table, keep)
    steps: list[Callable[[], Any]] = [
        partial(Ratings.from_table, table, scales, policy.shared),
        partial(find_repeats, table),
    ]
    ratings, repeats = thread_map(steps, len(table))
    del table, steps
    faults.notes += check_overlap(ratings.index, ratings.pairs, policy.checks_overlap)

    stands = repeats and _settle_repeats(ratings, repeats, keep, faults, policy.duplicates)
    columns = _columns(ratings)
    del ratings
    if stands is not None:
        _filter(columns, stands)
        columns["repeated"] = len(stands) - len(columns["rating"])
    columns |= {"notes": tuple(faults.notes), "has_scale": bool(declared) or _vary(histograms)}
    return Ratings(**columns)


def skip_unrated(table: Table, missing: tuple[float, ...], faults: Faults) -> None:
    assert table.rating is not None
    unrated = np.isin(table.rating, missing)
    if np.isnan(missing).any():
        unrated |= np.isnan(table.rating)
    if len(rows := np.flatnonzero(unrated)):
        faults.skip(rows, f'Left out {len(rows):,} row(s) marked as "not rated".')


def only(table: Table, keep: Mask) -> Table:
    """Some of the rows. The table's own arrays are written over."""
    columns = _columns(table)
    _filter(columns, keep)
    return Table(**columns)


def _join(
    parts: dict[str | None, Part], drop: bool
) -> tuple[Table, Faults, Mask | None, dict[str, Scale]]:
    tables, faults, known = [], Faults(), {}
    for name in list(parts):
        part = parts.pop(name)
        table = part.table
        if not len(table):
            source = part.faults.source or "The table"
            raise DataError(f"{source} has no rows.")
        part.faults.settle(drop)
        if part.missing:
            skip_unrated(table, part.missing, part.faults)
        if name is None:
            known = part.scales
        else:
            table = _as_domain(table, name)
            if len(part.scales) == 1:
                (known[name],) = part.scales.values()
        tables.append(table)
        faults.append(part.faults)
    table = tables[0] if len(tables) == 1 else _stack(tables)
    return table, faults, faults.settle(drop), known


def _as_domain(table: Table, name: str) -> Table:
    if table.domain is not None and table.domain.codes.min() < table.domain.codes.max():
        raise DataError(
            f"The source for {name!r} holds several domains of its own. Read it alone, or make it "
            "one domain with domain=False."
        )
    names = pa.array([name], pa.large_string())
    return replace(table, domain=IdColumn(names, np.zeros(len(table), np.int32)))


def _stack(tables: list[Table]) -> Table:
    columns: dict[str, Any] = {
        role: concatenate([getattr(table, role) for table in tables])
        for role in ("user", "item", "domain")
    }
    columns["rating"] = np.concatenate([np.asarray(table.rating) for table in tables])
    if any(table.timestamp is not None for table in tables):
        times = [np.full(len(t), np.nan) if t.timestamp is None else t.timestamp for t in tables]
        columns["timestamp"] = np.concatenate(times)
    if any(table.review is not None for table in tables):
        texts = [
            pa.nulls(len(t), pa.large_string()) if t.review is None else t.review for t in tables
        ]
        columns["review"] = pa.concat_arrays(texts)
    return Table(**columns)


def _settle_repeats(
    ratings: Ratings, repeats: Repeats, kept: Mask | None, faults: Faults, policy: Duplicates | None
) -> Mask:
    """The rows that stand. A mean is written over the latest rating of its pair."""
    count = len(repeats.rows) - len(repeats.starts)
    if policy == "raise":
        rows = repeats.rows[:2]
        earlier, later = map(faults.place, rows if kept is None else np.flatnonzero(kept)[rows])
        raise DataError(
            f"{later} repeats the user and item of {earlier} ({count:,} such rows). Remove them, "
            'or choose with duplicates="last", "first" or "mean".'
        )
    stands = np.ones(len(ratings), bool)
    chosen = repeats.extreme(ratings.timestamp, latest=policy != "first")
    stands[repeats.rows], stands[chosen] = False, True
    if policy == "mean":
        ratings.rating[chosen] = repeats.means(ratings.rating)
    choice = {"first": "earliest", "mean": "mean"}.get(policy or "", "latest")
    note = f"Found {count:,} repeated rating(s) of a user and item. The {choice} rating stands."
    faults.notes.append(note)
    if policy is None:
        warn(f"{note} Choose with duplicates=.")
    return stands


def _vary(histograms: dict[str, Histogram]) -> bool:
    return len({float(value) for each in histograms.values() for value in each.values[:2]}) > 1


def _columns(rows: Table | Ratings) -> dict[str, Any]:
    return {each.name: getattr(rows, each.name) for each in fields(rows) if each.name != "labels"}


def _filter(columns: dict[str, Any], keep: Mask) -> None:
    """In place, so that the rows are never held twice."""

    def shorten(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column[: _core.keep_rows(column, keep)]
        if isinstance(column, IdColumn):
            return replace(column, codes=shorten(column.codes))
        return column.filter(pa.array(keep)) if isinstance(column, pa.Array) else column

    shortened = thread_map([partial(shorten, column) for column in columns.values()], len(keep))
    columns.update(zip(list(columns), shortened, strict=True))
