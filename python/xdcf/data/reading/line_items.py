"""What the lines of an order share: its customer, its time, and a status that may void them."""

import re
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Mask
from xdcf.data.reading.batch import Batch
from xdcf.data.reading.cells import are_blank, filled_text
from xdcf.data.reading.column_names import plain, role_of
from xdcf.data.reading.faults import counting_note
from xdcf.data.reading.formats.block import Block
from xdcf.data.roles import meaning_of
from xdcf.data.vocabulary import CELLS
from xdcf.messages import ColumnOption

_NO_ID: Final = rf"^\(not set\)$|{CELLS['rounded']}"
# A row has a bit for each column that voids it, and so many places higher, for each that is blank.
_COLUMNS: Final = 15


def statuses(block: Block, chosen: int, void: str) -> pa.Array:
    """Each row's bits, from the ``chosen`` column and all others that are named for a status."""
    bits, names = np.zeros(len(block), np.int32), [plain(name) for name in block.header]
    places = [at for at, name in enumerate(names) if at == chosen or role_of(name)[0] == "status"]
    for bit, at in enumerate(places[:_COLUMNS]):
        cells = filled_text(block.column(at)).dictionary_encode("encode")
        words = cells.dictionary.to_pandas().fillna("").str.lower().str
        if re.search("cancel|refund|void", names[at]):
            is_dated = words.contains(r"\d") & (words.count(CELLS["never"]) == 0)
            is_void = words.match(CELLS["yes"]) | (is_dated & names[at].endswith(("at", "date")))
        else:
            is_void = words.lower().map(is_void_status).astype(bool)
            is_void |= words.strip().isin(void.split("|")) & (words.len() > 0)
        inherits = (words.len() == 0) & (re.search("item|line", names[at]) is None)
        own = np.asarray(is_void, np.int32) + (np.asarray(inherits, np.int32) << _COLUMNS)
        bits |= own[cells.indices] << bit
    return pa.array(bits)


def is_void_status(status: str) -> bool:
    """Whether an order with this status was never a sale, or is one no more."""
    words = status.lower()
    return bool(re.search(CELLS["void"], words)) and not re.search(CELLS["not_void"], words)


def donors(key: Array, filled: Mask, values: Array | None = None) -> Array:
    """Each row, or for a blank one the first filled row of its ``key``, which is -1 for none.

    Filled rows whose ``values`` disagree give nothing.
    """
    givers = np.flatnonzero(filled & (key >= 0))[::-1]
    first = np.full(key.max(initial=0) + 2, -1)
    first[key[givers]] = givers
    if values is not None:
        first[key[givers][values[givers] != values[first[key[givers]]]]] = -1
    return np.where(filled | (first[key] < 0), np.arange(len(key)), first[key])


def fill_down(batch: Batch) -> None:
    """Exports may give an order's customer, time, status and even its ID on its first line only."""
    columns, hints = batch.columns, batch.hints
    if "status" in hints:
        hints["status"] = np.nan_to_num(hints["status"]).astype(np.int32)
    if "order" not in batch.faults.names:
        return
    names = columns["order"].names
    no_id = are_blank(names) | np.asarray(pc.match_substring_regex(names, _NO_ID))
    columns["order"] = columns["order"].renamed(pc.if_else(no_id, "", names))
    ids = [(x, role) for x in (columns, hints) for role in ("user", "fallback_user") if role in x]
    blanks = [owner[role].is_guest() for owner, role in ids]
    times, status = columns.get("timestamp"), hints.get("status")
    if "user" in batch.faults.names and not (times is None and status is None):
        is_bare = np.isnan(times) if times is not None else hints["status"] >> _COLUMNS > 0
        if (continues := is_bare & blanks[0] & columns["order"].is_guest()).any():
            above = np.maximum.accumulate(np.where(continues, 0, np.arange(len(continues))))
            columns["order"] = columns["order"].take(above)
            after = " row(s) have no order and no user, and are taken as lines of the order above."
            batch.faults.notes.append(counting_note("", int(continues.sum()), after))
    undated = times is not None and np.isnan(times).any()
    if status is None and not undated and not any(blank.any() for blank in blanks):
        return
    key = columns["order"].codes
    for part in (batch.faults.row_origins(), getattr(columns.get("domain"), "codes", None)):
        key = key if part is None else pd.factorize(key + (part.astype(np.int64) << 32))[0]
    key = np.where(columns["order"].is_guest(), -1, key)
    for (owner, role), blank in zip(ids, blanks, strict=True):
        if blank.any():
            owner[role] = owner[role].take(donors(key, ~blank, owner[role].codes))
    if times is not None and undated:
        columns["timestamp"] = times[donors(key, ~np.isnan(times), times)]
    if status is not None:
        by_order, rows = np.zeros(key.max(initial=0) + 2, np.int32), np.flatnonzero(key >= 0)
        np.bitwise_or.at(by_order, key[rows], status[rows])
        hints["status"] = status | (by_order[key] & status >> _COLUMNS)


def leave_out_void(batch: Batch) -> None:
    """A return stays, whatever its status, since it cancels a purchase."""
    if "status" not in batch.hints:
        return
    void, kind = batch.hints["status"] % (1 << _COLUMNS) > 0, batch.columns.get("kind")
    if "quantity" in batch.columns:
        void &= ~(batch.columns["quantity"] < 0)
    if kind is not None:
        void &= np.array([meaning_of(x) != "return" for x in kind.names.to_pylist()])[kind.codes]
    advice = " To keep them, pass ", ColumnOption("status", False), "."
    rows = "of orders that were cancelled, failed, voided or refunded"
    batch.faults.leave_out(np.flatnonzero(void), rows, *advice)
