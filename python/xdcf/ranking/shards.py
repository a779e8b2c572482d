"""Events divided by user. A fit sees them only through ``Shards``, so it can span machines."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Final, Generic, Self, TypeAlias, TypeVar

import numpy as np

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Domains, Doubles, Levels, Mask, Offsets, lookup, owners
from xdcf.data.clock import UNDATED
from xdcf.data.histories import Histories, listings_of
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
Work: TypeAlias = Callable[..., _Result]  # of a part, and of any further arguments
Adder: TypeAlias = Callable[[Any, Any], Any]
Weigh: TypeAlias = Callable[[Histories], Iterator[tuple[Codes, Array]]]

# So that no temporary array is as long as all the events.
_BLOCK: Final = 1 << 21
# Of one user's events with one item, only the latest few count for the item.
_LATEST_COUNTED: Final = 3
# And of all their events, only the latest: this many, or so many times a mean history's.
_LONGEST_HISTORY: Final = 1000
_MEAN_HISTORIES: Final = 50
# Guests count for at most this many times their usual part of a sum, and a few events more.
_GUEST_GROWTH: Final = 2
_GUEST_SLACK: Final = 10


@dataclass(frozen=True, eq=False)
class Shard:
    """All the events of some users, prepared for a fit."""

    histories: Histories
    item_count: int
    threads: int
    number: int = 0  # keys its random draws
    profiles: Sparse | None = None  # each user's terms
    guests: Histories | None = None  # events of no known user or order, for popularity alone
    guest_orders: int = 0  # so many of the last users are guests' orders

    @classmethod
    def of(
        cls, log: EventLog, item_count: int, threads: int, number: int = 0, terms: Any = None
    ) -> Self:
        """Variants are pooled, and each order of a guest is a user. ``terms`` are profiles."""
        profiles, guests = terms if log.users is None else log.users.terms, log.guests
        count = log.histories.user_count
        if guests is not None and guests.order is not None and (named := guests.order != 0).any():
            orders, buyers = np.unique(guests.order[named], return_inverse=True)
            users = np.append(np.arange(count), np.full(len(orders), -1))
            new = guests.take(named).by_user(count + buyers.astype(np.int32), len(users), threads)
            histories = log.histories.of_users(users).followed_by(new, threads)
            log = replace(log, histories=histories, guests=guests.take(~named))
            profiles = None if profiles is None else profiles.rows(users)
        events, guests = log.prepared, log.guests and log.prepare(log.guests)
        own = cls(events, item_count, threads, number, profiles, guests, events.user_count - count)
        return own if log.products is None else own.recoded(log.products)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()  # Dask may spill it while a task adds a cached matrix

    @cached_property
    def later(self) -> Levels:
        """For each event, how many later ones of its role its user has with its item."""
        events = self.histories
        flags = np.zeros(0, np.uint8) if events.flags is None else events.flags
        return _core.count_later(events.starts, events.item, flags, self.item_count, self.threads)

    @cached_property
    def counted(self) -> Mask:
        """Which events count for their items."""
        return self.latest(_LATEST_COUNTED)

    def latest(self, repeats: int) -> Mask:
        """The same, with up to so many ``repeats`` of a user and an item."""
        events, lengths = self.histories, self.histories.counts()
        counts = events.having(INTEREST) & (self.later < repeats)
        active = max(int(np.count_nonzero(lengths)), 1)
        most = max(_LONGEST_HISTORY, _MEAN_HISTORIES * len(events) // active)
        for user in np.flatnonzero(lengths > most):
            own = counts[events.starts[user] : events.starts[user + 1]]
            own[np.flatnonzero(own)[:-most]] = False
        return counts

    @cached_property
    def by_user(self) -> Sparse:
        """Each user's distinct items."""
        return self.by_item.transposed(self.threads)

    @cached_property
    def by_item(self) -> Sparse:
        """Each item's distinct users."""
        events = self.histories
        user, item = owners(events.starts)[self.counted], events.item[self.counted]
        starts, order = _core.sort_pairs(item, user, self.item_count, self.threads)
        return Sparse(starts, user[order], events.user_count).distinct()

    @cached_property
    def item_events(self) -> Offsets:
        """How many events of interest each item has."""
        events = self.histories
        items = events.item if events.flags is None else events.item[events.having(INTEREST)]
        return arrays.counts_of(items, self.item_count)

    @cached_property
    def first_times(self) -> Doubles:
        """The time of each item's first dated event of interest, or infinity."""
        first = np.full(self.item_count, np.inf)
        for events in filter(None, (self.histories, self.guests)):
            if events.time is not None:
                counts = events.having(INTEREST) & (events.time > UNDATED)
                np.minimum.at(first, events.item, np.where(counts, events.time, np.inf))
        return first

    def weighted_by_user(self, by_item: Sparse, power: float) -> Sparse:
        """Rows of ``by_item``, in which a user weighs their count of items to minus ``power``."""
        weights = np.maximum(self.by_user.counts(), 1).astype(np.float32) ** -power
        return replace(by_item, values=weights[by_item.columns])

    def among(self, domains: Mask) -> Self:
        """Only the events in these domains."""
        guests = self.guests and self.guests.take(domains[self.guests.domain])
        users = self.histories.take(domains[self.histories.domain])
        return replace(self, histories=users, guests=guests)

    def recoded(self, codes: Codes | Sparse) -> Self:
        """With other codes for the items: by their old ones, or their places among listings."""

        def recode(events: Histories) -> Histories:
            if isinstance(codes, Sparse):
                return replace(events, item=codes.places(events.domain, events.item))
            return replace(events, item=codes[events.item])

        count = len(codes.columns) if isinstance(codes, Sparse) else self.item_count
        guests = self.guests and recode(self.guests)
        return replace(self, histories=recode(self.histories), guests=guests, item_count=count)

    def listings(self, domain_count: int) -> Sparse:
        """Each domain's items."""
        return listings_of(self.histories, self.guests, domain_count, self.item_count)

    @cached_property
    def markets(self) -> Domains:
        """The domain of each user's last event."""
        return lookup(self.histories.domain, self.histories.starts[1:] - 1)

    def shuffled(self, users: Array, rng: np.random.Generator, by_market: bool) -> Array:
        """In a random order, in which the markets may take turns, however small some are."""
        if not by_market:
            return rng.permutation(users)
        sizes = np.bincount(markets := self.markets[users])[markets]
        return users[(rng.random(len(users)) * sizes).argsort()]

    def blocks(self) -> Iterator[tuple[Histories, slice]]:
        """The histories of a few users at a time, and the places of their events."""
        starts = self.histories.starts
        cuts = starts.searchsorted(np.arange(_BLOCK, starts[-1], _BLOCK))
        for first, last in pairwise([0, *cuts, len(starts) - 1]):
            block = slice(starts[first], starts[last])
            yield self.histories.at(starts[first : last + 1] - block.start, block), block

    def sums(self, weigh: Weigh, rows: int, most: int = _LATEST_COUNTED) -> Doubles:
        """Sums by item: for users and then for guests, ``rows`` of them and the number of events.

        ``weigh`` gets a few events at a time, and gives each row's items and their weights. Of a
        user's events of one role with one item, it gets the latest ``most``.
        """
        sums = np.zeros((2, rows + 1, self.item_count))
        for side, events in zip(sums, [self.histories, *filter(None, [self.guests])], strict=False):
            for start in range(0, len(events), _BLOCK):
                block = slice(start, start + _BLOCK)
                some = events.at(np.array([0, min(_BLOCK, len(events) - start)]), block)
                if events is self.histories:
                    counts = self.counted[block] & (self.later[block] < most)
                else:
                    counts = some.having(INTEREST)
                some = some if counts.all() else some.take(counts)
                side[-1] += arrays.counts_of(some.item, self.item_count)
                for row, (items, weights) in zip(side[:-1], weigh(some), strict=False):
                    row += np.bincount(items, weights, self.item_count)
        return sums

    def generator(self, seed: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([seed, purpose, self.number])


class Shards(Generic[_Part]):
    """Parts in this process. A cluster's subclass does the same where its parts are.

    The functions must be pure, so that lost work can be done again.
    """

    def __init__(self, parts: Sequence[_Part]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts)

    def map(self, work: Work[_Result], *arguments: Any) -> "Shards[_Result]":
        """``work(part, *arguments)`` for each part, left where the part is."""
        return Shards([work(part, *arguments) for part in self.parts])

    def total(self, work: Work[_Result], *arguments: Any, add: Adder = operator.add) -> _Result:
        """The results of ``work`` added up, in an order that does not depend on the machines."""
        return reduce(add, (work(part, *arguments) for part in self.parts))


def first_times(shards: Shards[Shard]) -> Doubles:
    return shards.total(operator.attrgetter("first_times"), add=np.minimum)


def add_guests(sums: Doubles) -> Doubles:
    """Each row of ``Shard.sums``, for users and guests together.

    One guest cannot be told from another, so they are bounded as a whole: in each row, beside all
    users' sum, and beside the best seller's.
    """
    (users, guests), events = sums, sums[:, -1].sum(axis=1)
    usual = _GUEST_GROWTH * events[1] / max(events[0], 1)
    in_all = (usual * users.sum(axis=1) + _GUEST_SLACK) / (guests.sum(axis=1) + 1e-30)
    best = max(usual, _GUEST_GROWTH) * users.max(axis=1) + _GUEST_SLACK
    scales = np.minimum(in_all, best / (guests.max(axis=1) + 1e-30)).clip(max=1)
    return users + guests * scales[:, None]


def backed_by_users(users: Offsets, guests: Offsets) -> Doubles:
    """From each item's events on both sides: the share of its guests' that users' bear out."""
    usual = max(guests.sum() / max(users.sum(), 1), 1)
    return np.minimum(usual * (_GUEST_GROWTH * users + _GUEST_SLACK) / guests.clip(1), 1)


def add_each(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))
