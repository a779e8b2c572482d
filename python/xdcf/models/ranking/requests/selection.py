"""Choosing the entries of lists: among scored items, under weights and caps."""

from collections.abc import Callable, Iterable
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, Levels, Mask, owners
from xdcf.data.sparse import Sparse
from xdcf.models.ranking.requests.query import Cap, Query
from xdcf.models.state.evidence import Evidence, seen_in
from xdcf.runtime import progress

# Users are served in blocks of about this many cells, never as one users × items matrix.
_BLOCK_CELLS: Final = 1 << 18
# With so many weighed at first, 1 to 5% of the users of three sets of ratings needed more.
_WEIGHED_FOR_A_PLACE: Final = 4
_FEWEST_WEIGHED: Final = 48


class Entries(NamedTuple):
    """A row for each user, best first and padded with the item -1."""

    items: Codes
    scores: Floats
    reasons: Levels | None = None
    because: Codes | None = None

    @classmethod
    def blank(cls, query: Query, k: int) -> "Entries":
        items = np.full((len(query.users), k), -1, np.int32)
        reasons = (np.zeros(items.shape, np.uint8), items.copy()) if query.reasons else ()
        return cls(items, np.zeros(items.shape, np.float32), *reasons)

    def put(self, rows: Array | slice, other: "Entries") -> None:
        """Write ``other`` into the first places of these rows."""
        for own, given in zip(self, other, strict=True):
            if own is not None and given is not None:
                own[rows, : given.shape[1]] = given


# The best so many entries for each user of a query.
Top: TypeAlias = Callable[[Query, int], Entries]
# A weight from 0 to 1 for each item in these rows of items.
Weigh: TypeAlias = Callable[[Query, Codes], Floats]


def select(query: Query, item_count: int, top: Top, weigh: Weigh | None, threads: int) -> Entries:
    """Each user's best by ``top``'s score times the weight, within the query's caps.

    A weight is at most 1, so an item that scores less than a list's last product cannot enter it.
    Only the leading items are weighed and capped, and more for the users where that leaves a doubt.
    """
    most = item_count if query.allowed is None else int(np.count_nonzero(query.allowed))
    k = min(query.k, most)
    if k == 0 or len(query.users) == 0:
        return Entries.blank(query, k)
    if weigh is None and not query.caps:
        return top(query, k)
    depth = 2 * k if weigh is None else max(_WEIGHED_FOR_A_PLACE * k, _FEWEST_WEIGHED)
    chosen, doubtful = Entries.blank(query, k), np.arange(len(query.users))
    while len(doubtful):
        depth, settled = min(depth, most), np.ones(len(doubtful), bool)
        for block in _blocks(len(doubtful), depth):
            rows = doubtful[block]
            some = query if len(rows) == len(query.users) else query.take(rows)
            leading = top(some, depth)
            is_whole, rival = leading.items[:, -1] < 0, leading.scores[:, -1]
            if weigh is not None:
                leading = leading._replace(scores=leading.scores * weigh(some, leading.items))
            best = _best(leading, some.caps, k, threads)
            chosen.put(rows, best)
            settled[block] = is_whole | ((best.items[:, -1] >= 0) & (best.scores[:, -1] >= rival))
        doubtful = doubtful[~settled & (depth < most)]
        depth *= 2
    return chosen


def top_of_scores(
    query: Query,
    k: int,
    candidates: Codes,
    score: Callable[[Query], Floats],
    evidence: Evidence,
    threads: int,
) -> Entries:
    """A ``Top`` that scores every one of ``candidates``, which are in rising order.

    ``score`` gives a new matrix of a query's users by the candidates.
    """
    entries = Entries.blank(query, k)
    for block in _blocks(len(query.users) if len(candidates) else 0, len(candidates)):
        some = query.take(np.arange(len(query.users))[block])
        cells = score(some)
        if some.allow is not None:
            allowed = np.zeros(cells.shape, bool)
            allowed[_cells(some.allow, candidates)] = True
            cells[~allowed] = -np.inf
        if some.deny is not None:
            cells[_cells(some.deny, candidates)] = -np.inf
        if some.exclude_seen:
            seen = seen_in(evidence.histories.renumbered(some.users), evidence.target, 0)
            cells[_cells(seen, candidates)] = -np.inf
        columns, scores = _core.top_k(cells, k, threads)
        entries.put(block, Entries(np.where(columns < 0, -1, candidates[columns]), scores))
    return entries


def _blocks(rows: int, cells_a_row: int) -> Iterable[slice]:
    step = max(_BLOCK_CELLS // max(cells_a_row, 1), 1)
    slices = [slice(start, start + step) for start in range(0, rows, step)]
    return progress(slices, "Recommending") if len(slices) > 1 else slices


def _cells(items: Sparse, candidates: Codes) -> tuple[Array, Array]:
    """Where these items are in a matrix of the same rows by the candidates."""
    columns = np.searchsorted(candidates, items.columns)
    present = candidates.take(columns, mode="clip") == items.columns
    return owners(items.starts)[present], columns[present]


def _best(leading: Entries, caps: tuple[Cap, ...], k: int, threads: int) -> Entries:
    scores = np.where(leading.items < 0, np.float32(-np.inf), leading.scores)
    rows = np.arange(len(scores))[:, None]
    if caps:
        order = np.argsort(-scores, axis=1, kind="stable")
        over = ~_within_caps(leading.items[rows, order], caps)
        scores[over.nonzero()[0], order[over]] = -np.inf
    columns, scores = _core.top_k(scores, k, threads)
    items = np.where(columns < 0, -1, leading.items[rows, columns])
    if leading.reasons is None or leading.because is None:
        return Entries(items, scores)
    return Entries(items, scores, leading.reasons[rows, columns], leading.because[rows, columns])


def _within_caps(items: Codes, caps: tuple[Cap, ...]) -> Mask:
    """The entries that stay when each row is read in order, and one past a cap is skipped.

    An entry that one cap skips does not count toward another. So with several caps the counts are
    repeated until they agree, which makes at least one more entry of each row final every time.
    """
    kept = np.ones(items.shape, bool)
    while True:
        before, kept = kept, np.ones(items.shape, bool)
        for cap in caps:
            groups = cap.groups[items]
            kept &= (groups < 0) | (_earlier_alike(groups, before) < cap.limit)
        if len(caps) == 1 or np.array_equal(kept, before):
            return kept


def _earlier_alike(groups: Codes, counted: Mask) -> Array:
    """For each cell, how many ``counted`` cells before it in its row are of its group."""
    rows, order = np.arange(len(groups))[:, None], groups.argsort(axis=1, kind="stable")
    groups, counted = groups[rows, order], counted[rows, order]
    before = counted.cumsum(axis=1) - counted
    at_start = before.copy()
    at_start[:, 1:][groups[:, 1:] == groups[:, :-1]] = 0
    counts = np.empty_like(before)
    counts[rows, order] = before - np.maximum.accumulate(at_start, axis=1)
    return counts
