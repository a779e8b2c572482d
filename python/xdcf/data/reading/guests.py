"""Guests: rows whose user is no one customer."""

from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask, Offsets
from xdcf.data.ids import IdColumn, buffers
from xdcf.data.index import Index
from xdcf.data.reading.faults import counting_note
from xdcf.data.reading.side_tables import read_ids
from xdcf.messages import ByInterface

# IDs that shops give to all their guests. Each may be a real customer's too.
_GUEST_IDS: Final = r"(?i)^(0+|-1|guest|anonymous|unknown|\(not set\)|null|none|nan?|n/a|\\N)$"
# So it must have this many times the rows of the busiest other user. By Zipf's law, the busiest
# real user has about twice those of the next.
_LEAD: Final = 3
_FEWEST_ROWS: Final = 10
# Among this many users who are not counted from 0, it is enough for it to be the busiest.
MANY_USERS: Final = 20
_UNDO: Final = " If that is one customer, pass ", ByInterface("guests=[]", "--guests none"), "."


def find_guests(
    names: pa.Array, counts: Offsets, notes: list[str], given: Any, index: Index | None = None
) -> pa.Array:
    """Those of these IDs, which have so many rows each, that stand for any guest.

    ``given`` is the option ``guests``. ``index`` is that of the data that these rows will join.
    """
    blank = np.diff(buffers(names)[0]) == 0
    if given is None:
        guests = _usual_guests(names, counts * ~blank)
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
            f" event(s) have {' or '.join(ids + ['no user'] * int(blank.any()))}. They are taken "
            "as guests', which are not stored as users: they count toward an item's popularity, "
            "and any orders of theirs toward what is bought together."
        )
        notes.append(counting_note("", total, after, *(_UNDO if ids and given is None else ())))
    return names.filter(guests)


def _usual_guests(names: pa.Array, counts: Offsets) -> Mask:
    suspect = np.asarray(pc.match_substring_regex(names, _GUEST_IDS))
    others = counts[~suspect & (counts > 0)]
    if not (suspect.any() and len(others)):
        return suspect & False
    has_user_one = pc.match_substring_regex(names, "^0*1$").true_count
    lead = 1 if len(others) >= MANY_USERS and not has_user_one else _LEAD
    return suspect & (counts > max(lead * others.max(), _FEWEST_ROWS))
