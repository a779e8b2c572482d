"""Which rows of a source count, as ratings, events or pairs, and which of them are guests'."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import pyarrow.compute as pc

from xdcf.data.events import Events
from xdcf.data.index import Index
from xdcf.data.reading.batch import Batch, Holds, Survey, columns_of, sample_orders
from xdcf.data.reading.collect import collect
from xdcf.data.reading.column_advice import no_such_column
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.faults import Faults, counting_note
from xdcf.data.reading.formats.block import Block, Origin
from xdcf.data.reading.guests import mark_guests, stand_in
from xdcf.data.reading.id_column import rows_named
from xdcf.data.reading.line_items import fill_down, leave_out_void
from xdcf.data.reading.side_tables import read_ids
from xdcf.data.reading.source import Source
from xdcf.data.readings import distinct
from xdcf.data.table import OTHER_KIND, Table
from xdcf.errors import DataError, warn
from xdcf.messages import ByInterface, ColumnOption, Message, listed

_PAIR, _DETAILS = ("user", "item"), ("timestamp", "domain", "review")
_OF_EVENTS: Final = ("event", "quantity", "order", "status")
WANTED: Final = {
    "pairs": WantedColumns(_PAIR, _DETAILS),
    "ratings": WantedColumns((*_PAIR, "rating"), (*_DETAILS, "fallback_user")),
    "events": WantedColumns(_PAIR, ("rating", *_DETAILS, *_OF_EVENTS, "fallback_user")),
}
# Without these, impressions and returns pass for purchases, old rows for new, users for guests.
_TELLING: Final = {"user", "event", "quantity", "timestamp"}


def read_batch(
    sources: list[Source],
    holds: Holds | None,
    options: dict[str, Any],
    index: Index | None = None,
    is_whole: bool = True,
    examines: bool = True,
) -> tuple[Batch, Holds]:
    """The sources' rows with their faults settled, and what they hold: None leaves that to them.

    A column that ``options`` names must be in one of them. ``index`` is as in ``read_table``.
    Unless each source ``is_whole``, its rows cannot say which ID stands for guests.
    ``examines`` is as in ``WantedColumns``.
    """
    wanted = replace(WANTED[holds or "events"], finds_stars=not holds, examines=examines)
    batches = [_read(source, wanted) for source in sources]
    first = batches[0].faults
    for role, column in options.items():
        named = role in wanted.roles and column is not None and column is not False
        if named and first.names and not any(role in each.matched for each in sources):
            header = [*first.names.values(), *first.other_names]
            raise no_such_column(first.origins[0].name, header, role, column)
    holds = holds or ("ratings" if all(map(_holds_ratings, batches)) else "events")
    for batch in batches:
        if holds == "events":
            fill_down(batch)
            leave_out_void(batch)
            batch.require("item", "domain")
            _check_events(batch, index, is_whole)
        else:
            stand_in(batch)
            batch.require(*_PAIR, "domain")
        if holds == "ratings":
            _check_ratings(batch)
        batch.hints.clear()
        keep = batch.faults.settle()
        if "order" in batch.columns.keys() & batch.faults.names and not batch.source.earlier:
            table = batch.table if keep is None else batch.table.take(keep)
            batch.survey += Survey(orders=sample_orders(table, batch.source.in_domain))
        if batch.faults.rows:
            id_types = tuple(batch.columns[role].id_type for role in _PAIR)
            batch.survey = replace(batch.survey, id_types=id_types)
        elif batch.source.in_domain is not None:
            batch.survey = replace(batch.survey, empty=(batch.source.in_domain,))
    return Batch.joined(batches), holds


def _read(source: Source, wanted: WantedColumns) -> Batch:
    if isinstance(source.data, Events | Table):
        return _read_again(source, wanted)
    batch = collect(source, wanted)
    labels = batch.faults.origins[0].labels
    if labels is not None and len(labels) == batch.faults.rows:  # unless lists were unnested
        batch.columns["labels"] = labels
    if source.guests is not None:
        guests = tuple(read_ids(source.guests, "guest").names.to_pylist())
        reading = replace(batch.survey.readings[0], guests=guests)
        batch.survey = replace(batch.survey, readings=(reading,))
    if source.missing is None and batch.recalled.missing:
        batch.source = replace(source, missing=[*map(float, batch.recalled.missing)])
    return batch


def _read_again(source: Source, wanted: WantedColumns) -> Batch:
    """Rows that were read before."""
    data = source.data
    table = data.to_table() if isinstance(data, Events) else data
    if "rating" in wanted.required and table.rating is None:
        ranker = ByInterface("xdcf.Ranker", "--model Ranker")
        raise DataError("These events have no ratings. Use ", ranker, ".")
    batch = Batch(source, Faults(source.invalid == "drop"), columns_of(table))
    for role in (role for role in wanted.optional if getattr(source, role) is False):
        batch.columns.pop("kind" if role == "event" else role, None)
    source.give_domain(batch.columns, len(table))
    batch.faults.extend(Block(Origin("The data", labels=table.labels), range(1, len(table) + 1)))
    if isinstance(data, Events):
        batch.faults.notes += data.notes
        domain, index = source.in_domain, data.index
        readings = distinct([replace(x, domain=domain or x.domain) for x in index.readings])
        keeps_scales = getattr(data, "has_scale", True) and source.missing is None
        scales = {domain or name: each for name, each in data.scales.items() if keeps_scales}
        batch.survey = Survey(readings, data.sources, guests=frozenset(index.guests), scales=scales)
    return batch


def _holds_ratings(batch: Batch) -> bool:
    """Whether rows with no rating are slips. They are events if they have a reason to be."""
    table, source = batch.table, batch.source
    if table.rating is None:
        if batch.starred:
            name, column = batch.starred
            problem = f"{name} has no rating column, but {column!r} looks like stars."
            advice = " If it is, pass ", ColumnOption("rating", column)
            reason = ", so that a poor rating does not pass for a purchase."
            ranker = ByInterface("xdcf.read_events or xdcf.Ranker.", "--model Ranker.")
            raise DataError(problem, *advice, reason, " If it is not, use ", ranker)
        return False
    if isinstance(source.data, Events):
        return type(source.data) is not Events
    unrated = np.isnan(table.rating)
    if not unrated.any() or np.isnan(source.missing_codes).any():
        return True
    if table.kind is not None or table.quantity is not None or unrated.mean() > 0.5:
        return False
    domain = table.domain
    return domain is None or len(domain.take(~unrated).used_names()) == len(domain.used_names())


def _check_ratings(batch: Batch) -> None:
    for name in ("kind", "quantity", "order"):
        batch.columns.pop(name, None)
    rating, codes = batch.columns["rating"], batch.source.missing_codes
    blank, unrated = np.flatnonzero(np.isnan(rating)), np.flatnonzero(np.isin(rating, codes))
    if np.isnan(codes).any():
        unrated = np.union1d(unrated, np.setdiff1d(blank, batch.faults.bad_rows()))
    batch.faults.skip(unrated, f'Left out {len(unrated):,} row(s) marked as "not rated".')
    batch.faults.add(blank, "the rating is missing", role="rating")


def _check_events(batch: Batch, index: Index | None, is_whole: bool) -> None:
    columns, faults, notes = batch.columns, batch.faults, batch.faults.notes
    # Google Analytics writes this for an event that has no item.
    faults.add(rows_named(columns["item"], "(not set)"), "the item is missing", role="item")
    mark_guests(batch, index, is_whole)
    if "rating" in columns and (codes := batch.source.missing_codes):
        columns["rating"] = np.where(np.isin(columns["rating"], codes), np.nan, columns["rating"])
    if "kind" in columns:
        kinds = pc.utf8_trim_whitespace(columns["kind"].names)
        kinds = pc.if_else(pc.equal(kinds, ""), OTHER_KIND, kinds)
        columns["kind"] = columns["kind"].renamed(kinds)
    if (quantity := columns.get("quantity")) is not None:
        if np.isnan(quantity).any():
            columns["quantity"] = np.nan_to_num(quantity, nan=1)
        if returns := int(np.count_nonzero(faults.kept(quantity < 0))):
            after = " row(s) have a negative quantity, and are taken as returns."
            notes.append(counting_note("", returns, after))
    unsaid = {"order", "status", "fallback_user"} - batch.source.matched  # in notes of their own
    names = [x for x in faults.names.items() if x[0] not in unsaid]
    if renamed := [f"{x!r} as the {role}" for role, x in names if x != role and not x.isdigit()]:
        notes.append(f"Took {', '.join(renamed)}.")
    if not faults.other_names:
        return
    notes.append(f"Left out the column(s) {listed(list(faults.other_names))}.")
    wants_user = batch.source.user is not False and "user" not in (batch.recalled.ignored or ())
    if lacking := _TELLING & batch.recalled.columns.keys() - {*faults.names}:
        warn(f"{notes[-1]} The fit had a column for {listed(sorted(lacking))}; this has none.")
    elif wants_user and "user" not in faults.names and not batch.is_known:
        problem = " No column is taken as the user. If one holds the customers, name it with "
        choices = ColumnOption("user"), ", and otherwise pass ", ColumnOption("user", False), "."
        notes[-1] = Message(notes[-1], problem, *choices)  # a cluster passes on only the notes
        warn(notes[-1])
