"""Rows with no customer: the IDs that shops give all guests, and a second ID that stands in."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask, Offsets, counts_of
from xdcf.data.events import Events
from xdcf.data.ids import GUEST, IdColumn, buffers, concatenate
from xdcf.data.index import Index
from xdcf.data.reading.batch import Batch
from xdcf.data.reading.column_names import plain
from xdcf.data.reading.faults import counting_note
from xdcf.data.reading.line_items import donors
from xdcf.data.reading.side_tables import read_ids
from xdcf.data.vocabulary import CELLS
from xdcf.messages import ByInterface, ColumnOption

# A usual ID for guests may be a real customer's, so it must have this many times the rows of the
# busiest other user. By Zipf's law, the busiest real user has about twice those of the next.
_LEAD: Final = 3
_FEWEST_ROWS: Final = 10
# Among this many users who are not counted from 0, it is enough for it to be the busiest.
MANY_USERS: Final = 20
_UNDO: Final = " If that is one customer, pass ", ByInterface("guests=[]", "--guests none"), "."


def mark_guests(batch: Batch, index: Index | None, is_whole: bool) -> None:
    """Unless the batch ``is_whole``, its rows cannot say which ID stands for guests."""
    given, second = batch.source.guests, batch.hints.get("fallback_user")
    if given is None and isinstance(batch.source.data, Events):
        return
    if given is None and batch.recalled.guests is not None and index is not None:
        given = [*batch.recalled.guests, *index.guests]
    if second is not None:
        user = batch.columns["user"]
        counts = counts_of(user.codes, len(user.names))
        # Even a history, which has no guests, has second IDs for those who were the fit's.
        ids = given if given is None or index is None else [*given, *index.guests]
        batch.mark_guests(find_guests(user.names, counts, [], ids, index, _shared(user, second)))
        stand_in(batch)
    user = batch.columns["user"]
    counts = counts_of(batch.faults.kept(user.codes), len(user.names))
    given = [] if given is None and not is_whole else given
    batch.mark_guests(find_guests(user.names, counts, batch.faults.notes, given, index))


def stand_in(batch: Batch) -> None:
    """A row with no user gets the one customer who has its second ID, or else that ID."""
    user, second = batch.columns["user"], batch.hints.get("fallback_user")
    if second is None or not (blank := user.is_guest()).any():
        return
    counts = counts_of(second.codes[~second.is_guest()], len(second.names))
    is_nobody = _usual_guests(second.names, counts) | (counts == 0)
    if len(counts) >= MANY_USERS:  # a till has one address for all who give none
        is_nobody |= counts > max(_LEAD * np.partition(counts, -2)[-2], _FEWEST_ROWS)
    key = np.where(is_nobody[second.codes], -1, second.codes)
    user, name = user.take(donors(key, ~blank, user.codes)), batch.faults.names["fallback_user"]
    if (alone := user.is_guest() & (key >= 0)).any():
        # Two columns may number their people alike. Addresses and long tokens never coincide.
        own = pc.match_substring_regex(names := second.names, CELLS["own_id"])
        names = pc.if_else(own, names, pc.utf8_replace_slice(names, 0, 0, f"{plain(name)}:"))
        both = concatenate([user, replace(second.renamed(names), id_type="text")])
        user = both.take(np.arange(len(user)) + len(user) * alone)
    batch.columns["user"] = user
    if count := int(np.count_nonzero(batch.faults.kept(blank & (key >= 0)))):
        after = f" row(s) have no {batch.faults.names['user']!r}, so their {name!r} stands in."
        advice = " To store no such IDs, pass ", ColumnOption("fallback_user", False), "."
        batch.faults.notes.append(counting_note("", count, after, *advice))


def find_guests(
    names: pa.Array,
    counts: Offsets,
    notes: list[str],
    given: Any,
    index: Index | None = None,
    shared: Mask | bool = False,
) -> pa.Array:
    """Those of these IDs, which have so many rows each, that stand for any guest.

    ``given`` is the option ``guests``. ``index`` is that of the data that these rows will join.
    Several people are known to have the ``shared`` IDs.
    """
    blank = np.diff(buffers(names)[0]) == 0
    if given is None:
        guests = _usual_guests(names, counts * ~blank) | shared
    if given is None and index is not None:
        # A few rows are poor evidence, so an ID keeps the meaning that it already has.
        found = names.filter(guests)
        known = index.users.has(IdColumn(found, np.arange(len(found), dtype=np.int32)))
        given = [*index.guests, *found.filter(~known).to_pylist()]
    if given is not None:
        guests = np.asarray(pc.is_in(names, read_ids(given, "guest").names))
    if total := int(counts[guests | blank].sum()):
        ids = [f"the user {name!r}" for name in names.filter(guests).to_pylist()]
        after = (
            f" event(s) have {' or '.join(ids + ['no user'] * int(counts[blank].any()))}. They are "
            "taken as guests', which are not stored as users: they count toward an item's "
            "popularity, and any orders of theirs toward what is bought together."
        )
        notes.append(counting_note("", total, after, *(_UNDO if ids and given is None else ())))
    return names.filter(guests)


def _usual_guests(names: pa.Array, counts: Offsets) -> Mask:
    suspect = np.asarray(pc.match_substring_regex(names, CELLS["guest"]))
    others = counts[~suspect & (counts > 0)]
    if not (suspect.any() and len(others)):
        return suspect & False
    has_user_one = pc.match_substring_regex(names, "^0*1$").true_count
    lead = 1 if len(others) >= MANY_USERS and not has_user_one else _LEAD
    return suspect & (counts > max(lead * others.max(), _FEWEST_ROWS))


def _shared(user: IdColumn, second: IdColumn) -> Mask:
    """Which of the usual IDs for guests have more second IDs than any customer has."""
    suspect = np.asarray(pc.match_substring_regex(user.names, CELLS["guest"]))
    if not suspect.any():
        return suspect
    pairs = pc.unique((user.codes.astype(np.int64) << 32) + second.codes).to_numpy()
    spans = np.bincount(pairs >> 32, minlength=len(suspect))
    is_customer = ~suspect & np.asarray(pc.not_equal(user.names, GUEST))
    return suspect & (spans > spans[is_customer].max(initial=1))
