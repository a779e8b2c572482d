"""Validation cases: lists to ask for, and their right answers. Some are of a cart or a visit."""

from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import scipy
from numpy.random import Generator

from xdcf.arrays import Array, Mask, between, owners, places_within, runs
from xdcf.data.histories import Histories, order_numbers, visit_numbers
from xdcf.data.roles import INTEREST, ROLES, WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.query import Query
from xdcf.ranking.scorer import Signals
from xdcf.ranking.shards import Shard
from xdcf.ranking.stats import EventStats

# A case's list is of all items, of the hidden items, or of the domain with this code.
ALL_ITEMS: Final = -1
NEW_ITEMS: Final = -2

_CASES_UNDER_WAY: Final = 8000  # of each placement, in each fold
_BASKET_SIZES: Final = (1, 1, 2, 2, 3, 5, 10)
_DRAWS_AN_ORDER: Final = 4  # where orders are few
_STRANGER_SHARE: Final = 0.5
_BARE_SHARE: Final = 0.25


class Cases(NamedTuple):
    query: Query
    answers: Sparse  # a row of items for each of the query's users
    scope: int = ALL_ITEMS
    users: Array | None = None  # their codes in the shard; None if their histories were cut short

    @classmethod
    def of(
        cls, shard: Shard, placement: str, users: Array, past: Histories, answers: Sparse
    ) -> "Cases":
        """For these users of the shard, with a history and a row of ``answers`` each."""
        profiles = None if shard.profiles is None else shard.profiles.rows(users)
        codes = np.arange(len(users), dtype=np.int32)
        query = Query(codes, placement=placement, histories=past, profiles=profiles)
        return cls(query.changed(markets=shard.markets[users]), answers, users=users)

    def asking(self, **fields: Any) -> "Cases":
        return self._replace(query=self.query.changed(**fields))

    @property
    def histories(self) -> Histories:
        assert self.query.histories is not None
        return self.query.histories

    def take(self, rows: Array) -> "Cases":
        users = None if self.users is None else self.users[rows]
        return Cases(self.query.take(rows), self.answers.rows(rows), self.scope, users)

    def answerable(self, signals: Signals, allowed: Mask, now: float) -> "Cases":
        """Under these filters: the answers that could be listed, with their shares of events."""
        exclude_seen = not signals.stats.repeats
        query = self.query.changed(allowed=allowed, exclude_seen=exclude_seen, now=now)
        row, item = owners(self.answers.starts), self.answers.columns
        possible = allowed[item]
        if signals.markets is not None and query.markets is not None:
            possible &= signals.markets.offer(query.markets[row], item)
        if query.deny is not None:
            possible &= ~query.deny.holds(row, item)
        if exclude_seen:
            possible &= ~self.histories.seen(len(allowed)).holds(query.users[row], item)
        row, item, shape = row[possible], item[possible], (len(self.answers), len(allowed))
        shares = scipy.sparse.coo_array((1 / np.bincount(row)[row], (row, item)), shape)
        answers = Sparse.from_scipy(shares)
        return self._replace(query=query, answers=answers).take(np.flatnonzero(answers.counts()))


# Cases, each beside the signals that were fitted without its answers.
Validation: TypeAlias = list[tuple[Signals, Cases]]


def case_count(validation: Validation) -> int:
    return sum(len(cases.answers) for _, cases in validation)


def of_placement(validation: Validation, placement: str) -> Validation:
    return [(signals, x) for signals, x in validation if x.query.placement == placement]


def sampled(validation: Validation, most: int) -> Validation:
    """About ``most`` cases in all, spread evenly."""
    step = max(case_count(validation) / most, 1)
    rows = (np.arange(0, len(x.answers) - 0.5, step).astype(int) for _, x in validation)
    return [(signals, x.take(each)) for (signals, x), each in zip(validation, rows, strict=True)]


def cases_under_way(
    shard: Shard, known: Mask, answers: Mask, stats: EventStats, shards: int, rng: Generator
) -> list[Cases]:
    """``known`` marks the events that the signals may see, and ``answers`` those to be found."""
    events, most = shard.histories, _CASES_UNDER_WAY // shards + 1
    users = np.unique(events.starts.searchsorted(np.flatnonzero(answers), "right") - 1)
    users = np.sort(shard.shuffled(users, rng, stats.has_markets)[: 4 * most])
    starts, places = runs(events.starts, users)
    profiles = None if shard.profiles is None else shard.profiles.rows(users)
    some = replace(shard, histories=events.at(starts, places), profiles=profiles)
    draw = _Draw(some, known[places], answers[places], stats.visit_gap, most, rng)
    # Where there is nothing but orders, a visit is a cart.
    has_visits = stats.has_dates and (stats.has_evidence_kinds or not stats.has_orders)
    placements = [(draw.carts, stats.has_carts), (draw.visits, has_visits)]
    return [make() for make, is_possible in placements if is_possible]


@dataclass(frozen=True)
class _Draw:
    shard: Shard
    known: Mask
    answers: Mask
    gap: float
    most: int
    rng: Generator

    def carts(self) -> Cases:
        """Some lines of an order are the basket, and its other held-out lines are wanted."""
        events, rng = self.shard.histories, self.rng
        numbers, lines = order_numbers(events, self.gap), np.flatnonzero(events.having(WANTED))
        by_order = Sparse.of_pairs(numbers[lines], lines.astype(np.int32), len(events), len(events))
        orders = np.unique(numbers[self.answers])
        orders = rng.permutation(orders[by_order.counts()[orders] > 1])
        drawn = by_order.rows(orders := np.tile(orders, _DRAWS_AN_ORDER)[: self.most])
        row = owners(drawn.starts)
        places = drawn.columns[(row + rng.random(len(row))).argsort()]
        sizes = np.minimum(rng.choice(_BASKET_SIZES, len(orders)), drawn.counts() - 1)
        items = Sparse(drawn.starts, events.item[places], self.shard.item_count)
        in_basket, is_answer = places_within(row) < sizes[row], self.answers[places]

        users = self._users_at(firsts := places[drawn.starts[:-1]])
        starts, own = runs(events.starts, users)
        is_earlier = numbers[own] < orders[owners(starts)]
        past = events.at(starts, own).take(self.known[own] & is_earlier)
        cases = Cases.of(self.shard, "cart", users, past, items.take(is_answer))
        deny = items.take(in_basket | ~is_answer)  # what the signals saw is neither right nor wrong
        return cases.asking(markets=events.domain[firsts], baskets=items.take(in_basket), deny=deny)

    def visits(self) -> Cases:
        """A visit so far ends the history, and the event that follows is wanted."""
        events = self.shard.histories
        before = places_within(visit_numbers(events, self.gap))
        places = np.flatnonzero(self.answers & (before > 0))
        # Early clicks count more, or a few long visits would make most cases.
        draws = self.rng.random(len(places)) * before[places] ** 0.5
        places = places[draws.argsort()[: self.most]]
        users, opening = self._users_at(places), places - before[places]
        starts, own = between(np.where(users < 0, opening, events.starts[users]), places)
        past, is_current = events.at(starts, own), own >= opening[owners(starts)]
        if past.flags is not None:
            # A visit that is given as bare IDs counts as wanted events, whatever they were.
            is_bare = is_current & (self.rng.random(len(users)) < _BARE_SHARE)[owners(starts)]
            past.flags[is_bare & past.having(INTEREST)] = ROLES["target"]
        past = past.take(self.known[own] | is_current)
        wanted = Sparse(np.arange(len(places) + 1), events.item[places], self.shard.item_count)
        cases = Cases.of(self.shard, "visit", users, past, wanted)
        return cases.asking(markets=events.domain[places])

    def _users_at(self, places: Array) -> Array:
        """Whose events these are. Some become strangers, whose codes are inverted."""
        users = self.shard.histories.starts.searchsorted(places, "right") - 1
        return np.where(self.rng.random(len(users)) < _STRANGER_SHARE, ~users, users)
