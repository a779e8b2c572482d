"""Answering a query: each user's best entries within its domains, filters and caps."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Final, TypeAlias

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, Mask, owners
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import BOUGHT_BEFORE, SEEN_BEFORE, Lists
from xdcf.ranking.query import Cap, Query
from xdcf.ranking.rules.inventory import Inventory
from xdcf.runtime import progress

# A ranking's ``top``: given a query, k and threads, the best k that pass its filters, caps apart.
Rank: TypeAlias = Callable[[Query, int, int], Lists]
# A weight from 0 to 1 for each entry, given a row of items for each of a query's users.
Weigh: TypeAlias = Callable[[Query, Codes], Floats]

# Users are served in blocks of about this many cells, never as one users × items matrix.
_BLOCK_CELLS: Final = 1 << 18
# With so many weighed for each place, 1 to 5% of the users of three sets of ratings needed more.
_WEIGHED_FOR_A_PLACE: Final = 4
_LEAST_DEPTH: Final = 48
_FEW_LEFT: Final = 400  # scoring so many items costs about as much as asking again

# The ``time.thread_time`` after which no more is scored. The service sets it.
deadline: Final = ContextVar("deadline", default=np.inf)

# The groups that a list has filled: each is a place among the query's caps, and a group there.
_FullGroups: TypeAlias = frozenset[tuple[int, int]]


class DeadlineError(Exception):
    """The lists were given up at the ``deadline``."""


def answer(
    query: Query, inventory: Inventory, rank: Rank, weigh: Weigh | None, threads: int
) -> Lists:
    """The lists from the query's domains. Where those are markets, from each user's own."""
    item_count = len(inventory.index.items)
    if query.placement == "again":
        query = query.changed(allow=_bought(query, item_count))
    parts = [
        (rows, select(inventory.in_domains(some), item_count, rank, weigh, threads))
        for rows, some in inventory.by_market(query)
    ]
    lists = parts[0][1] if len(parts) == 1 else Lists.blank(query, min(query.k, item_count))
    for rows, part in parts if len(parts) > 1 else ():
        lists.put(rows, part)
    is_under_way = query.under_way is not None
    if lists.reasons is not None and (is_under_way or inventory.log.roles.pools_kinds):
        lists.reasons[lists.reasons == BOUGHT_BEFORE] = SEEN_BEFORE  # they may be mere clicks
    lists.domains = inventory.domains_of(query, lists.items)
    return lists


def select(query: Query, item_count: int, rank: Rank, weigh: Weigh | None, threads: int) -> Lists:
    """Each user's best by ``rank``'s score times the weight, within the query's caps.

    A weight is at most 1, so an item that scores less than a list's last product cannot enter it.
    Only the leading items are weighed and capped. Users for whom that leaves a doubt are ranked
    again: without the groups that they have filled, or else more deeply.
    """
    k = min(query.k, _allowed_count(query, item_count))
    if _WEIGHED_FOR_A_PLACE * k > _LEAST_DEPTH:  # a shorter list would be no cheaper
        k = min([k, *(_longest_list(cap, query.allowed) for cap in query.caps)])
    if k == 0 or len(query.users) == 0:
        return Lists.blank(query, k)
    if weigh is None and not query.caps:
        return rank(query, k, threads)

    chosen = Lists.blank(query, k)
    depth = max((2 if weigh is None else _WEIGHED_FOR_A_PLACE) * k, _LEAST_DEPTH)
    pending = [(np.arange(len(query.users)), _FullGroups(), depth)]
    while pending:
        doubtful, full, depth = pending.pop()
        rest = _without_groups(query, full)
        left = _allowed_count(rest, item_count)
        depth = left if full and left < _FEW_LEFT else min(depth, left)
        for rows in _blocks(doubtful, depth) if left else ():
            some = rest if len(rows) == len(query.users) else rest.take(rows)
            leading = rank(some, depth, threads)
            # No item beyond the depth scores more than the last one within it.
            bound, has_more = leading.scores[:, -1:], (leading.items[:, -1] >= 0) & (depth < left)
            if weigh is not None:
                leading.scores = leading.scores * weigh(some, leading.items)
            if full:
                leading = _after_settled(chosen, rows, some, leading)
            best, passed = _best(leading, some, k, threads)
            chosen.put(rows, best)

            is_settled = _is_ruled_out(some, best.items)
            is_certain = (best.items >= 0) & (best.scores >= bound)
            again = np.flatnonzero(has_more & ~(is_settled | is_certain).all(axis=1))
            if not len(again):
                continue
            # Where the caps skipped few, going deeper is cheaper than a filter of the user's own.
            counted = is_settled | (is_certain & (2 * passed <= depth)[:, None])
            alike = _by_full_groups(best.items[again], counted[again], query.caps)
            for filled, places in alike.items():
                pending.append((rows[again[places]], filled, depth if filled > full else 2 * depth))
    return chosen


def top_of_scores(
    query: Query, k: int, threads: int, candidates: Codes, score: Callable[[Query], Floats]
) -> Lists:
    """A ``Rank`` that scores every one of ``candidates``, which are in rising order.

    ``score`` gives a new matrix of a query's users by the candidates.
    """
    lists = Lists.blank(query, k)
    for rows in _blocks(np.arange(len(query.users)), len(candidates)):
        some = query.take(rows)
        cells = score(some)
        if some.allow is not None:
            allowed = np.zeros(cells.shape, bool)
            allowed[_cells(some.allow, candidates)] = True
            cells[~allowed] = -np.inf
        for barred in (x for x in (some.deny, some.baskets) if x is not None):
            cells[_cells(barred, candidates)] = -np.inf
        if some.exclude_seen and some.histories is not None:
            cells[_cells(some.histories.of_users(some.users).seen(0), candidates)] = -np.inf
        columns, scores = _core.top_k(cells, k, threads)
        lists.put(rows, Lists(np.where(columns < 0, -1, candidates[columns]), scores))
    return lists


def _bought(query: Query, item_count: int) -> Sparse:
    """Each user's items that they have bought and kept, among any that they are allowed."""
    assert query.histories is not None
    events = query.histories.of_users(query.users)
    items = Sparse(events.starts, events.item, item_count).take(events.having(WANTED))
    if query.allow is None:
        return items
    return items.take(query.allow.holds(owners(items.starts), items.columns))


def _after_settled(chosen: Lists, rows: Array, query: Query, leading: Lists) -> Lists:
    """The entries of full groups that these rows have so far, followed by the ``leading`` ones."""
    settled = Lists(*(array[rows] for array in chosen.arrays))
    settled.items[~_is_ruled_out(query, settled.items)] = -1  # the others have come again
    return Lists(*map(np.hstack, zip(settled.arrays, leading.arrays, strict=True)))


def _best(leading: Lists, query: Query, k: int, threads: int) -> tuple[Lists, Array]:
    """Each row's best ``k`` within the caps, and how many of its entries passed them."""
    scores = np.where(leading.items < 0, np.float32(-np.inf), leading.scores)
    rows = np.arange(len(scores))[:, None]
    if query.caps:
        # Settled entries go first: an item found late must not displace them from a full group.
        is_settled = _is_ruled_out(query, leading.items)
        order = np.where(is_settled, -np.inf, -scores).argsort(kind="stable")
        over = ~_within_caps(leading.items[rows, order], query.caps)
        scores[over.nonzero()[0], order[over]] = -np.inf
    columns, best = _core.top_k(scores, k, threads)
    items = np.where(columns < 0, -1, leading.items[rows, columns])
    reasons = (array[rows, columns] for array in leading.arrays[2:])
    return Lists(items, best, *reasons), (scores > -np.inf).sum(axis=1)


def _blocks(rows: Array, cells_a_row: int) -> Iterator[Array]:
    step = max(_BLOCK_CELLS // max(cells_a_row, 1), 1)
    starts = range(0, len(rows), step)
    for start in progress(starts, "Recommending") if len(starts) > 1 else starts:
        if time.thread_time() > deadline.get():
            raise DeadlineError
        yield rows[start : start + step]


def _cells(items: Sparse, candidates: Codes) -> tuple[Array, Array]:
    """Where these items are in a matrix of the same rows by the candidates."""
    columns = np.searchsorted(candidates, items.columns)
    present = candidates.take(columns, mode="clip") == items.columns
    return owners(items.starts)[present], columns[present]


def _allowed_count(query: Query, item_count: int) -> int:
    return item_count if query.allowed is None else int(np.count_nonzero(query.allowed))


def _is_ruled_out(query: Query, items: Codes) -> Mask:
    return (items >= 0) & (query.allowed is not None and ~query.allowed[items])


def _longest_list(cap: Cap, allowed: Mask | None) -> int:
    """How many of the ``allowed`` items a list can hold within this cap."""
    groups = cap.groups if allowed is None else cap.groups[allowed]
    sizes = np.bincount(groups + 1, minlength=1)  # the first counts the items in no group
    return int(sizes[0] + np.minimum(sizes[1:], cap.limit).sum())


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
            kept &= (groups < 0) | (_earlier_in_group(groups, before) < cap.limit)
        if len(caps) == 1 or np.array_equal(kept, before):
            return kept


def _by_full_groups(items: Codes, counted: Mask, caps: tuple[Cap, ...]) -> dict[_FullGroups, Array]:
    """The numbers of the rows of ``items``, by the groups that their ``counted`` entries fill."""
    full: list[list[tuple[int, int]]] = [[] for _ in items]
    for place, cap in enumerate(caps):
        groups = cap.groups[items]
        fills = counted & (groups >= 0) & (_earlier_in_group(groups, counted) == cap.limit - 1)
        for row, group in zip(fills.nonzero()[0].tolist(), groups[fills].tolist(), strict=True):
            full[row].append((place, group))
    rows = defaultdict(list)
    for row, filled in enumerate(full):
        rows[frozenset(filled)].append(row)
    return {filled: np.array(numbers) for filled, numbers in rows.items()}


def _without_groups(query: Query, full: _FullGroups) -> Query:
    """The query, with no item of these groups allowed."""
    for place in {place for place, _ in full}:
        groups = query.caps[place].groups
        is_open = np.ones(groups.max() + 2, bool)  # the last is for the items in no group
        is_open[[group for cap, group in full if cap == place]] = False
        query = query.only(is_open.take(groups))
    return query


def _earlier_in_group(groups: Codes, counted: Mask) -> Array:
    """For each cell, how many ``counted`` cells before it in its row are of its group."""
    by_group = np.arange(len(groups))[:, None], groups.argsort(axis=1, kind="stable")
    groups, counted = groups[by_group], counted[by_group]
    earlier = counted.cumsum(axis=1) - counted
    # Each group is now a run of cells. Take away what was counted before its run began.
    at_run_start = earlier.copy()
    at_run_start[:, 1:][groups[:, 1:] == groups[:, :-1]] = 0
    counts = np.empty_like(earlier)
    counts[by_group] = earlier - np.maximum.accumulate(at_run_start, axis=1)
    return counts
