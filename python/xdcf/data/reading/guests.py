"""Guests: rows whose user is no one customer."""

from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask, Offsets, counts_of
from xdcf.data.ids import GUEST, IdColumn
from xdcf.data.index import Index
from xdcf.data.reading.side_tables import read_ids
from xdcf.errors import advice, option

# IDs that shops give to all their guests. Each may be a real customer's too.
_GUEST_IDS: Final = r"(?i)^(0+|-1|guest|anonymous|unknown|\(not set\)|null|none|nan?|n/a|\\N)$"
# So it must have this many times the rows of the busiest other user. By Zipf's law, the busiest
# real user has about twice those of the next.
_LEAD: Final = 3
_FEWEST_ROWS: Final = 10
# Among this many users who are not counted from 0, it is enough for it to be the busiest.
_MANY_USERS: Final = 20


def with_guests(
    user: IdColumn, given: Any, notes: list[str], index: Index | None
) -> tuple[IdColumn, tuple[str, ...]]:
    """The column with ``GUEST`` in every guest's row, and the IDs that guests had.

    ``given`` is the option ``guests``. ``index`` is that of the data that these rows will join.
    """
    names, counts = user.names, counts_of(user.codes, len(user.names))
    if given is None and index is not None:
        # A few rows are poor evidence, so an ID keeps the meaning that it already has.
        found = names.filter(_usual_guests(names, counts * ~_matching(names, "^$")))
        known = index.users.has(IdColumn(found, np.arange(len(found), dtype=np.int32)))
        given = [*index.guests, *found.filter(~known).to_pylist()]
    guests = find_guests(names, counts, given, notes)
    if not guests.any():
        return user, ()
    return user.renamed(pc.if_else(guests, GUEST, names)), tuple(names.filter(guests).to_pylist())


def find_guests(names: pa.Array, counts: Offsets, given: Any, notes: list[str]) -> Mask:
    """Which of these IDs, which have so many rows each, stand for any guest."""
    blank = _matching(names, "^$")
    if given is None:
        guests = _usual_guests(names, counts * ~blank)
    else:
        guests = pc.is_in(names, read_ids(given, "guest").names).to_numpy(zero_copy_only=False)
    if total := counts[guests | blank].sum():
        ids = [f"the user {name!r}" for name in names.filter(guests).to_pylist()]
        note = (
            f"{total:,} event(s) have {' or '.join(ids + ['no user'] * int(blank.any()))}. They "
            "are taken as guests', and count toward an item's popularity alone."
        )
        undo = f" If that is one customer, pass {advice('guests=[]', option('guests', 'none'))}."
        notes.append(note + undo if ids and given is None else note)
    return guests


def _usual_guests(names: pa.Array, counts: Offsets) -> Mask:
    suspect = _matching(names, _GUEST_IDS)
    others = counts[~suspect & (counts > 0)]
    if not (suspect.any() and len(others)):
        return suspect & False
    lead = 1 if len(others) >= _MANY_USERS and not _matching(names, "^0*1$").any() else _LEAD
    return suspect & (counts > max(lead * others.max(), _FEWEST_ROWS))


def _matching(names: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(names, pattern).to_numpy(zero_copy_only=False)
