"""Workers read their own files, settle them by the survey of all, and shuffle them by user."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from xdcf.arrays import Offsets, counts_of, starts_of
from xdcf.data.id_types import have_type
from xdcf.data.ids import GUEST, IdColumn
from xdcf.data.reading.batch import Batch, Survey
from xdcf.data.reading.collect import collect
from xdcf.data.reading.column_names import USUAL_NAMES
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.faults import added_up
from xdcf.data.reading.files import reporting_damage
from xdcf.data.reading.formats.folders import FilePart, find_files
from xdcf.data.reading.guests import MANY_USERS, find_guests
from xdcf.data.reading.layouts import plain_blocks
from xdcf.data.reading.looks import examine
from xdcf.data.reading.prepare import Policy, settle
from xdcf.data.reading.rows import WANTED, read_batch
from xdcf.data.reading.source import Source
from xdcf.data.reading.time_column import UnclearDatesError
from xdcf.data.readings import Reading
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError
from xdcf.messages import ColumnOption, Message
from xdcf.output_files import file_kind
from xdcf.ranking.cluster.workers import ClusterShards, Workers
from xdcf.ranking.shards import add_each

# A worker's limit over this is the most events in a shard or a batch. With it, small workers peak
# just below their limit in bench/test_cluster.py.
BYTES_PER_EVENT: Final = 600
MOST_EVENTS: Final = 50_000_000  # so that a lost task takes minutes to redo, not hours
# A smaller shard takes less time than the messages about it.
FEWEST_EVENTS: Final = 200_000
# Only Parquet says how many rows it has. Other files are taken to have rows this short.
_BYTES_PER_ROW: Final = 12


def read_shuffled(
    workers: Workers, sources: list[Source], options: dict[str, Any], policy: Policy | None
) -> tuple[ClusterShards[tuple[int, Table]], Survey, list[str]]:
    """Numbered tables that each hold all the events of their users, their survey, and notes.

    ``options`` are those that the sources were made with, whose columns must be found. With no
    ``policy`` the ratings stay as they are, for a model that has its scales already.
    """
    most = min(workers.memory // BYTES_PER_EVENT, MOST_EVENTS)
    first_notes = list[str]()
    sources = [_examined(each, first_notes) if policy else each for each in sources]

    def spread(*sources: Source) -> ClusterShards[list[Source]]:
        return workers.spread(_in_batches(sources, most, len(workers)))

    try:
        batches = spread(*sources).map(_read)
        survey, busiest = batches.total(_surveyed, add=add_each)
    except UnclearDatesError:  # a source's other files may prove which part is the day
        proved = (replace(x, earlier=spread(x).total(_date_orders) or x.earlier) for x in sources)
        batches = spread(*proved).map(_read)
        survey, busiest = batches.total(_surveyed, add=add_each)
    sources[0].matched.update(survey.matched)
    for role in (USUAL_NAMES.keys() & options) - survey.matched:
        if (column := options[role]) is not None and column is not False:
            raise DataError(f"No file has the column {column!r} for ", ColumnOption(role), ".")
    if not survey.rows:
        raise DataError("The files have no rows to use.")

    # An ID for guests is among the busiest of some batch, and these are counted in all batches.
    # So is 1, since users who are counted from 1 have no user 0.
    names, guest_notes = pa.array(sorted({*busiest, "1"} - {GUEST}), pa.large_string()), list[str]()
    counts = batches.total(_count_users, names)
    given = None if any(source.guests is None for source in sources) else ()
    guests = find_guests(names.filter(counts > 0), counts[counts > 0], guest_notes, given)
    batches = batches.map(_settled, survey, guests, policy)
    settled, notes = batches.total(_findings, add=add_each)

    # Every worker that takes part gets as many shards as the others.
    count = min(len(workers), -(-survey.rows // FEWEST_EVENTS))
    count *= -(-survey.rows // (most * count))
    notes = added_up(first_notes + notes) + guest_notes
    return batches.shuffled(count, _divide, Table.stack), settled, notes


def _examined(source: Source, notes: list[str]) -> Source:
    """With the columns that its first rows choose, so that all workers take the same."""
    wanted, found = source.wanting(replace(WANTED["events"], examines=True)), dict[Any, Any]()
    parts = (replace(source, data=part) for part, _ in _portions(source.data))
    blocks = (block for x in parts for block, _ in plain_blocks(x, wanted))
    for block in islice(filter(len, blocks), 1):
        examine(block, wanted, source, found, notes, None)
    return replace(source, examined=found)


def _read(sources: list[Source]) -> Batch:
    return read_batch([replace(x, review=False) for x in sources], "events", {}, is_whole=False)[0]


def _surveyed(batch: Batch) -> tuple[Survey, list[str]]:
    """Its survey, which a sum keeps small, and its busiest users."""
    user = batch.columns["user"]
    busiest = np.argsort(-counts_of(user.codes, len(user.names)), kind="stable")[:MANY_USERS]
    return Survey() + batch.surveyed(), user.names.take(busiest).to_pylist()


def _date_orders(sources: list[Source]) -> tuple[Reading, ...]:
    """The orders of day and month that these files prove."""
    wanted = WantedColumns(("user", "item"), ("timestamp", "order"))
    proved = {collect(source, wanted).survey.readings[0].times for source in sources}
    return tuple(Reading(times=each) for each in proved if each not in (None, "positions"))


def _count_users(batch: Batch, names: pa.Array) -> Offsets:
    """How many rows each of these IDs has."""
    user = batch.columns["user"]
    places = pc.index_in(names, user.names).fill_null(-1).to_numpy()
    return np.append(counts_of(user.codes, len(user.names)), 0)[places]


def _settled(batch: Batch, survey: Survey, guests: pa.Array, policy: Policy | None) -> Batch:
    """Only the rows that count, with the columns, guests, ID types and scales of all batches."""
    batch = Batch.joined([batch])  # a copy, since a task must leave its input as it is
    batch.columns = {name: batch.table.filled(name) for name in survey.columns}
    advice = Message("Give every file that column, or pass ", ColumnOption("domain", False), ".")
    batch.require("domain", advice=advice)
    batch.mark_guests(guests)
    # The 7 of a text file is the 7 of the Parquet files before it.
    for role, id_type in zip(("user", "item"), survey.id_types, strict=True):
        ids, names = batch.columns[role], batch.columns[role].names
        if ids.id_type != id_type and have_type(names.filter(pc.not_equal(names, GUEST)), id_type):
            batch.columns[role] = replace(ids, id_type=id_type)
    if policy is None:
        batch.drop_faults()
    else:
        settle(batch, survey, "events", policy)
    return batch


def _findings(batch: Batch) -> tuple[Survey, list[str]]:
    return batch.survey, batch.faults.notes


def _divide(batch: Batch, count: int) -> list[Table]:
    """A table for each shard, by a hash of the user's ID, or of a guest's order, or else evenly."""
    table, user = batch.table, batch.table.user
    shard = (user.name_hashes % count).astype(np.min_scalar_type(count))[user.codes]
    guests = np.flatnonzero(user.is_guest())
    orders = table.take(guests).filled("order").hashes()
    shard[guests] = np.where(orders, orders, guests) % count
    order, starts = np.argsort(shard, kind="stable"), starts_of(np.bincount(shard, minlength=count))
    pieces = (table.take(order[start:end]) for start, end in pairwise(starts))
    ids = batch.columns.keys() & {"user", "item", "order"}
    return [replace(each, **{x: _trimmed(getattr(each, x)) for x in ids}) for each in pieces]


def _trimmed(column: IdColumn) -> Any:
    """Without the names that no row has."""
    used = pa.array(column.codes).dictionary_encode()
    return IdColumn(column.names.take(used.dictionary), used.indices.to_numpy(), column.id_type)


def _in_batches(sources: Sequence[Source], most_rows: int, workers: int) -> list[list[Source]]:
    """Runs of files and of row groups, in their order, with at least one run for each worker."""
    found = [(source, *portion) for source in sources for portion in _portions(source.data)]
    if not found:
        raise DataError("There are no rows to use: the files are empty, or xdcf's own outputs.")
    most_rows = min(most_rows, sum(rows for *_, rows in found) // workers)
    batches: list[list[Source]] = []
    room = 0
    for source, portion, rows in found:
        if rows > room or not batches:
            batches.append([])
            room = most_rows
        batch, groups = batches[-1], portion.row_groups
        if batch and groups and groups.start:  # so that the file is opened once for the batch
            start = batch.pop().data.row_groups.start
            portion = replace(portion, row_groups=range(start, groups.stop))
        batch.append(replace(source, data=portion))
        room -= rows
    return batches


def _portions(data: object) -> Iterator[tuple[FilePart, int]]:
    """Each row group or other file, with its number of rows. Files without any are left out."""
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise SettingError(
            "The workers of a cluster read the events themselves, so give a folder, a glob or "
            f"files that all of them can open, not {type(data).__name__}."
        )
    files = find_files(paths)
    for file, partitions in files:
        with reporting_damage(file):
            is_output = len(files) > 1 and file_kind(file)  # a model or lists, beside the events
            parts = [] if is_output else _row_groups(file)
        if any(rows for _, rows in parts):
            file = file.absolute()  # a worker has a working folder of its own
            yield from ((FilePart(file, partitions, x), rows) for x, rows in parts)


def _row_groups(file: Path) -> list[tuple[range | None, int]]:
    try:
        footer = pq.read_metadata(file)
    except pa.ArrowInvalid:  # another format, or damaged; the reader will say which
        return [(None, -(-file.stat().st_size // _BYTES_PER_ROW))]
    groups = range(footer.num_row_groups)
    return [(groups[at : at + 1], footer.row_group(at).num_rows) for at in groups]
