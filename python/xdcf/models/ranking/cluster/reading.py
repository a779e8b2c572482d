"""Workers read their own files, agree on what needs all the rows, and shuffle them by user."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import counts_of, starts_of
from xdcf.data.id_types import have_type
from xdcf.data.ids import GUEST, IdColumn
from xdcf.data.reading.column_names import USUAL_NAMES
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.guests import find_guests
from xdcf.data.reading.prepare import Policy, settle_scales
from xdcf.data.reading.rating_checks import count_ratings
from xdcf.data.reading.rows import read_parts
from xdcf.data.reading.scale_inference import Histogram
from xdcf.data.reading.source import Source
from xdcf.data.scale import Scale
from xdcf.data.table import COLUMNS, Table
from xdcf.errors import DataError, column_option
from xdcf.models.ranking.cluster.portions import batches
from xdcf.models.ranking.cluster.workers import ClusterShards, Workers

# A worker's limit over this is the most events in a shard. One takes 25 bytes at rest and several
# times that while it is sorted; the rest is for users' factors, and for what Dask keeps in memory.
_BYTES_PER_EVENT: Final = 600
_MOST_EVENTS: Final = 50_000_000
# A smaller shard takes less time than the messages about it.
_FEWEST_EVENTS: Final = 200_000
# An ID for guests is among the busiest of some batch. So many of each are counted in all batches.
_BUSIEST: Final = 20
# Of a continuous rating, so many values stand for the others of a batch.
_MOST_RATING_VALUES: Final = 2000
_COUNTED_NOTE: Final = re.compile(r"(Left out |)([\d,]+)( (?:return|event|invalid row)\(s\))(.*)")


@dataclass(frozen=True)
class Shuffled:
    """Events of which each user's are in one table, in the order of the files and their rows."""

    tables: ClusterShards[tuple[int, Table]]  # each with its number
    scales: dict[str, Scale]  # of the domains that have ratings
    notes: tuple[str, ...]


def read_shuffled(
    workers: Workers, sources: list[Source], options: dict[str, Any], policy: Policy | None
) -> Shuffled:
    """``options`` are those that the sources were made with, whose columns must be found.

    With no ``policy`` the ratings stay as they are, for a model that has its scales already.
    """
    most = min(workers.memory // _BYTES_PER_EVENT, _MOST_EVENTS)
    read = workers.spread(batches(sources, most, len(workers))).map(_read)
    survey = read.total(_survey)
    sources[0].matched.update(survey.matched)
    for role in (USUAL_NAMES.keys() & options) - survey.matched:
        if options[role] is not None and options[role] is not False:
            raise DataError(f"No file has the column {options[role]!r} for {column_option(role)}.")
    if not survey.rows:
        raise DataError("There are no rows to use.")

    notes: list[str] = []
    guests = pa.array([], pa.large_string())
    if any(source.guests is None for source in sources):
        # Whether users are counted from 1 says whether 0 may be one of them.
        names = pa.array(sorted((survey.busiest | {"1"}) - {GUEST}), pa.large_string())
        counts = read.total(_count_users, names)
        names = names.filter(counts > 0)
        guests = names.filter(find_guests(names, counts[counts > 0], None, notes))

    settled = read.map(_settle, survey, guests, policy)
    del read  # so that the workers free it
    said, scales = zip(*settled.total(_findings), strict=True)
    count = min(len(workers), -(-survey.rows // _FEWEST_EVENTS))
    count *= -(-survey.rows // (most * count))
    tables = settled.shuffled(count, _divide, Table.stack)
    return Shuffled(tables, scales[0], (*_merged([x for each in said for x in each]), *notes))


@dataclass(frozen=True)
class _Batch:
    """The rows of some files, those that do not count included."""

    table: Table
    faults: Faults
    sources: list[Source]
    id_types: tuple[str, str]


@dataclass(frozen=True)
class _Survey:
    """What adds up over batches."""

    rows: int
    id_types: tuple[str, str]  # of the first file's users and items
    columns: set[str]
    matched: set[str]
    busiest: set[str]
    histograms: dict[str, Histogram]

    def __add__(self, other: "_Survey") -> "_Survey":
        histograms = self.histograms | other.histograms
        for name in self.histograms.keys() & other.histograms.keys():
            histograms[name] = _histogram(self.histograms[name], other.histograms[name])
        return _Survey(
            self.rows + other.rows,
            self.id_types,
            self.columns | other.columns,
            self.matched | other.matched,
            self.busiest | other.busiest,
            histograms,
        )


def _read(sources: list[Source]) -> _Batch:
    """Which IDs are guests' is left open, unless the caller has said."""
    sources = [
        replace(each, review=False, guests=() if each.guests is None else each.guests)
        for each in sources
    ]
    parts, faults = read_parts(sources, "events", {})[0], Faults()
    for part in parts:
        faults.append(part.faults)
    tables = [part.table for part in parts if len(part.table)]
    types = parts[0].table.user.id_type, parts[0].table.item.id_type
    return _Batch(Table.stack(tables or [parts[0].table]), faults, sources, types)


def _survey(batch: _Batch) -> _Survey:
    table, keep = batch.table, batch.faults.settle(drop=False)
    counts = counts_of(table.user.codes, len(table.user.names))
    return _Survey(
        len(table) if keep is None else int(keep.sum()),
        batch.id_types,
        {name for name in COLUMNS if getattr(table, name) is not None},
        set().union(*(source.matched for source in batch.sources)),
        set(table.user.names.take(np.argsort(-counts, kind="stable")[:_BUSIEST]).to_pylist()),
        {name: _histogram(each) for name, each in count_ratings(table, keep).items()},
    )


def _histogram(*parts: Histogram) -> Histogram:
    """The sum of these, thinned if it has many values. The lowest and the highest stay."""
    values = np.concatenate([part.values for part in parts])
    kept = np.unique(values)
    kept = np.unique(np.append(kept[:: len(kept) // _MOST_RATING_VALUES + 1], kept[-1]))
    counts = np.concatenate([part.counts for part in parts])
    return Histogram(kept, np.bincount(np.searchsorted(kept, values), counts).astype(np.int64))


def _count_users(batch: _Batch, names: pa.Array) -> Any:
    user = batch.table.user
    places = pc.index_in(names, user.names).fill_null(-1).to_numpy()
    return np.append(counts_of(user.codes, len(user.names)), 0)[places]


def _settle(
    batch: _Batch,
    survey: _Survey,
    guests: pa.Array,
    policy: Policy | None,
) -> tuple[Table, list[str], dict[str, Scale]]:
    """The rows that count, with the columns of all batches; and the notes and the scales."""
    table, faults = batch.table, Faults()
    faults.append(batch.faults)  # a copy, since a task must leave its input as it is
    table = replace(table, **{name: table.filled(name) for name in survey.columns})
    if table.domain is not None:
        unplaced = np.flatnonzero(table.domain.codes == table.domain.names.index("").as_py())
        ignore = f"Give every file that column, or pass {column_option('domain', False)}."
        faults.add(unplaced, "the domain is missing", ignore)
    drop = all(source.invalid == "drop" for source in batch.sources)
    scales, has_scale = dict[str, Scale](), True
    if policy is not None:
        scales, has_scale = settle_scales(
            table, faults, survey.histograms, {}, "events", policy, drop
        )
    user, item = map(_typed, (table.user, table.item), survey.id_types)
    if len(guests):
        user = user.renamed(pc.if_else(pc.is_in(user.names, guests), GUEST, user.names))
    table = replace(table, user=user, item=item, rating=table.rating if has_scale else None)
    keep = faults.settle(drop)
    return table if keep is None else table.take(keep), faults.notes, scales


def _typed(ids: IdColumn, id_type: str) -> IdColumn:
    """The 7 of a text file is the 7 of the Parquet files before it."""
    if ids.id_type == id_type or not have_type(
        ids.names.filter(pc.not_equal(ids.names, GUEST)), id_type
    ):
        return ids
    return replace(ids, id_type=id_type)


def _findings(settled: tuple[Table, list[str], dict[str, Scale]]) -> list[Any]:
    return [settled[1:]]


def _divide(settled: tuple[Table, Any, Any], count: int) -> list[Table]:
    """A table for each shard, by a hash of the user's ID. Guests are dealt out by their row."""
    table = settled[0]
    user = table.user
    hashes = pd.util.hash_array(user.names.to_numpy(zero_copy_only=False), categorize=False)
    shard = (hashes % count).astype(np.min_scalar_type(count))[user.codes]
    guests = np.flatnonzero(user.codes == user.names.index(GUEST).as_py())
    shard[guests] = guests % count
    order, starts = np.argsort(shard, kind="stable"), starts_of(np.bincount(shard, minlength=count))
    pieces = (table.take(order[start:end]) for start, end in pairwise(starts))
    return [replace(each, user=_trimmed(each.user), item=_trimmed(each.item)) for each in pieces]


def _trimmed(column: IdColumn) -> IdColumn:
    """Without the names that no row has."""
    used = pa.array(column.codes).dictionary_encode()
    return IdColumn(column.names.take(used.dictionary), used.indices.to_numpy(), column.id_type)


def _merged(notes: list[str]) -> list[str]:
    """Each note once. Those that count the rows of one file are added up."""
    counts, merged = Counter[str](), dict[str, Any]()
    for note in notes:
        match = _COUNTED_NOTE.fullmatch(note)
        if match:
            counts[match[3]] += int(match[2].replace(",", ""))
        merged.setdefault(match[3] if match else note, match)
    return [f"{x[1]}{counts[key]:,}{key}{x[4]}" if x else key for key, x in merged.items()]
