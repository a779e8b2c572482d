"""Answering a query: each user's best entries within its domains, filters and other rules."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Final, TypeAlias

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, Mask, owners
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import BOUGHT_BEFORE, PINNED, SEEN_BEFORE, Lists, Rank
from xdcf.ranking.query import Cap, Query
from xdcf.ranking.rules.inventory import Inventory
from xdcf.ranking.rules.options import apply_rules
from xdcf.runtime import progress

# If any, a weight from 0 to 1 for each entry, given a row of items for each of a query's users.
Weigh: TypeAlias = Callable[[Query, Codes], Floats] | None

# Users are served in blocks of about this many cells, never as one users × items matrix.
_BLOCK_CELLS: Final = 1 << 18

# The ``time.thread_time`` after which no more is scored. The service sets it.
deadline: Final = ContextVar("deadline", default=np.inf)

# The groups that a list has filled: each is a place among the query's caps, and a group there.
_FullGroups: TypeAlias = frozenset[tuple[int, int]]


class DeadlineError(Exception):
    """The lists were given up at the ``deadline``."""


def answer(query: Query, inventory: Inventory, rank: Rank, weigh: Weigh, threads: int) -> Lists:
    """The lists from the query's domains. Where those are markets, from each user's own."""
    index = inventory.index
    if query.placement == "again":
        query = query.changed(allow=_bought(query, len(index.items)))
    if len(index.domains) == 1 or index.shared == "users":
        lists = _in_market(query, inventory, rank, weigh, threads)
    elif len(markets := list(inventory.by_market(query))) == 1:
        lists = _in_market(markets[0][1], inventory, rank, weigh, threads)
    else:
        lists = Lists.blank(query, min(query.k, len(index.items)))
        for rows, some in markets:
            lists.put(rows, _in_market(some, inventory, rank, weigh, threads))
    is_under_way = query.under_way is not None
    if lists.reasons is not None and (is_under_way or inventory.log.roles.pools_kinds):
        lists.reasons[lists.reasons == BOUGHT_BEFORE] = SEEN_BEFORE  # they may be mere clicks
    lists.domains = inventory.domains_of(query, lists.items)
    return lists


def _in_market(query: Query, inventory: Inventory, rank: Rank, weigh: Weigh, threads: int) -> Lists:
    if query.market_rules:
        own = inventory.in_market(*query.domains) if len(query.domains) == 1 else inventory
        query = apply_rules(query, query.market_rules, own)
    if (variants := inventory.variants) is not None:
        rank = partial(variants.top, rank)
        if query.caps:  # a full group may make way for a listed product's other variant
            query = query.changed(caps=(*query.caps, Cap(variants.products, 1)))
    return select(inventory.in_domains(query), len(inventory.index.items), rank, weigh, threads)


def select(query: Query, item_count: int, rank: Rank, weigh: Weigh, threads: int) -> Lists:
    """Each user's best by ``rank``'s score times the weight, under the query's rules.

    Lists grow in rounds, each from the leading items at some depth. A weight is at most 1, so no
    item beyond them can beat the last one's score. A list that reaches that doubt goes on in a
    later round: without the groups that it has filled, or else twice as deep. No round depends on
    ``k``, so a longer list begins with the shorter one.
    """
    length = min(query.offset + query.k, query.allowed_count(item_count))
    if length > _core.FIRST_ENTRIES:  # a shorter list would be no cheaper
        longest = (_longest_list(cap, query.allowed) + len(query.pins) for cap in query.caps)
        length = min([length, *longest])
    if length <= query.offset or len(query.users) == 0:
        return Lists.blank(query, 0)
    is_plain = weigh is None and not (query.caps or query.diversity or len(query.pins))
    depth = _core.LONGEST_PAGE if is_plain else max(_core.FIRST_ENTRIES, 2 * len(query.pins))
    # One round is enough where every item is scored, and for a list that is too long to be a page.
    is_exact = (query.similar or query.by == "rating") and not query.diversity
    if is_exact or query.given is not None or (length > _core.LONGEST_PAGE and not query.offset):
        depth = max(depth, length + len(query.pins))
    if is_plain and length <= depth:
        lists = rank(query, length, threads)
    else:
        lists = _in_rounds(query, item_count, rank, weigh, length, depth, threads)
        if query.boosts is None and not (query.diversity or len(query.pins)):
            # A later round may find what an earlier one missed. It scores as the entry above it.
            np.minimum.accumulate(lists.scores, axis=1, out=lists.scores)
    if lists.items.shape[1] <= query.k and not query.offset:
        return lists
    return Lists(*(x[:, query.offset : length] for x in lists.arrays))


def _in_rounds(
    query: Query, item_count: int, rank: Rank, weigh: Weigh, length: int, depth: int, threads: int
) -> Lists:
    # Pins past the end have places after it, since they count toward the caps all the same.
    within = [place for place in query.pin_places.tolist() if place < length]
    width = length + len(query.pins) - len(within)
    places = np.array([*within, *range(length, width)], np.int32)
    query, chosen = query.changed(pin_places=places), Lists.blank(query, width)
    pending = [(np.arange(len(query.users)), _FullGroups(), depth)]
    while pending:
        doubtful, full, depth = pending.pop()
        rest = _without_groups(query, full)
        left = rest.allowed_count(item_count)
        for rows in _blocks(doubtful, depth) if left else ():
            some = rest if len(rows) == len(query.users) else rest.take(rows)
            leading = rank(some, min(depth, left), threads)
            items, has_more = leading.items, (leading.items[:, -1] >= 0) & (depth < left)
            bounds = np.where(has_more, query.boosted(items[:, -1], leading.scores[:, -1]), -np.inf)
            if weigh is not None:
                leading.scores = leading.scores * weigh(some, items)
            so_far, new = chosen.items[rows], (items, query.boosted(items, leading.scores), bounds)
            picks, blockers = _core.extend_lists(query, item_count, so_far, length, *new, threads)
            row, place = (picks >= 0).nonzero()
            sources, targets = row * items.shape[1] + picks[row, place], rows[row] * width + place
            for own, found in zip(chosen.arrays, leading.arrays, strict=True):
                own.put(targets, found.take(sources))
            if len(row) == picks.size:  # every place was filled just now
                continue

            again = np.flatnonzero(has_more & (chosen.items[rows, :length] < 0).any(axis=1))
            for filled, numbers in _by_full_groups(query.caps, items, blockers, again).items():
                next_depth = depth if filled - full else 2 * depth
                pending.append((rows[numbers], full | filled, next_depth))
    return _with_pins_settled(query, chosen) if len(query.pins) else chosen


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
        lists.put(rows, Lists(candidates[None], cells).best(some, k, threads))
    return lists


def _bought(query: Query, item_count: int) -> Sparse:
    """Each user's items that they have bought and kept, among any that they are allowed."""
    assert query.histories is not None
    events = query.histories.of_users(query.users)
    items = Sparse(events.starts, events.item, item_count).take(events.having(WANTED))
    if query.allow is None:
        return items
    return items.take(query.allow.holds(owners(items.starts), items.columns))


def _with_pins_settled(query: Query, lists: Lists) -> Lists:
    """Each has its reason, and in a list that ends before its place it comes last."""
    if lists.reasons is not None and lists.because is not None:
        is_pinned = np.isin(lists.items, query.pins)
        lists.reasons[is_pinned], lists.because[is_pinned] = PINNED, -1
    if (is_empty := lists.items < 0).any():
        return lists.entries(is_empty.argsort(axis=1, kind="stable"))
    return lists


def _blocks(rows: Array, cells_a_row: int) -> Iterator[Array]:
    step, end = max(_BLOCK_CELLS // max(cells_a_row, 1), 1), deadline.get()
    starts = range(0, len(rows), step)
    for start in progress(starts, "Recommending") if len(starts) > 1 else starts:
        if end < np.inf and time.thread_time() > end:  # reading that clock is a system call
            raise DeadlineError
        yield rows[start : start + step]


def _cells(items: Sparse, candidates: Codes) -> tuple[Array, Array]:
    """Where these items are in a matrix of the same rows by the candidates."""
    columns = np.searchsorted(candidates, items.columns)
    present = candidates.take(columns, mode="clip") == items.columns
    return owners(items.starts)[present], columns[present]


def _longest_list(cap: Cap, allowed: Mask | None) -> int:
    """How many of the ``allowed`` items a list can hold within this cap."""
    groups = cap.groups if allowed is None else cap.groups[allowed]
    sizes = np.bincount(groups + 1, minlength=1)  # the first counts the items in no group
    return int(sizes[0] + np.minimum(sizes[1:], cap.limit).sum())


def _by_full_groups(
    caps: tuple[Cap, ...], items: Codes, blockers: Codes, rows: Array
) -> dict[_FullGroups, list[int]]:
    """These ``rows`` by the groups to go on without: those that rule out most of their ``items``.

    Where the caps skipped few, going deeper is cheaper than a filter of the user's own.
    """
    alike = defaultdict(list)
    for row, count in zip(rows.tolist(), (blockers[rows] >= 0).sum(axis=1), strict=True):
        full: set[tuple[int, int]] = set()
        for place, cap in enumerate(caps if 2 * count > items.shape[1] else ()):
            full.update((place, x) for x in cap.groups[items[row, blockers[row] == place]].tolist())
        alike[frozenset(full)].append(row)
    return alike


def _without_groups(query: Query, full: _FullGroups) -> Query:
    """The query, with no item of these groups allowed."""
    for place in {place for place, _ in full}:
        groups = query.caps[place].groups
        is_open = np.ones(groups.max() + 2, bool)  # the last is for the items in no group
        is_open[[group for cap, group in full if cap == place]] = False
        query = query.only(is_open.take(groups))
    return query
