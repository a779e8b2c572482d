"""Each user's events, oldest first, and which of them are one visit or one order."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any, Final, Self

import numpy as np
import pandas as pd

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Mask, Offsets, owners
from xdcf.data.clock import UNDATED
from xdcf.data.roles import DISLIKE, RATINGS_SAMPLED, RETURN, SEEN
from xdcf.data.scale import HIGHEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.storage.shapes import Sizes, compressed, require, shaped, within

# In a sample of all events, no user has more than this share.
_MOST_SAMPLED: Final = 0.01
CLOCK_SAMPLE: Final = 200_000
# What a column holds for events that lack it, if not 0.
_FILLERS: Final = {"time": np.nan, "quantity": 1}

VISIT_GAP: Final = 1800.0  # the seconds of a pause that ends a visit, as in web analytics
# A longer visit counts as several orders, since its pairs grow with the square of its length.
_LONGEST_ORDER: Final = 40


@dataclass(frozen=True, eq=False)
class Histories:
    """User ``u`` has the events ``starts[u]:starts[u + 1]``.

    Events of one time keep the order of their rows. Without times they are in order of item, so
    that the order of a file changes nothing.
    """

    starts: Offsets
    item: Codes
    domain: Domains
    time: Doubles | None = None
    kind: Levels | None = None
    quantity: Floats | None = None
    stars: Annotated[Floats | None, (0, HIGHEST_STARS + 0.01)] = None  # 0 where there is no rating
    flags: Levels | None = None  # see roles.py; None means that every event is a target
    order: Codes | None = None  # a positive hash of the order's ID; 0 for an event that has none

    def by_user(self, user: Codes, user_count: int, threads: int) -> Self:
        """Sort rows of known items into their users' histories. NaN marks a missing value."""
        events = self
        if self.time is not None and (undated := np.isnan(self.time)).any():
            time = None if undated.all() else np.where(undated, UNDATED, self.time)
            events = replace(self, time=time)
        order = events.item if events.time is None else _ranks(events.time)
        events = events.at(*_core.sort_pairs(user, order, user_count, threads))
        for values, filler in [(events.quantity, 1), (events.stars, 0)]:
            if values is not None:
                values[np.isnan(values)] = filler
        return events

    def __len__(self) -> int:
        return len(self.item)

    @property
    def user_count(self) -> int:
        return len(self.starts) - 1

    @property
    def columns(self) -> dict[str, Array]:
        """Those that these events have, by name."""
        return {name: x for name, x in vars(self).items() if x is not None and name != "starts"}

    def counts(self) -> Offsets:
        return np.diff(self.starts)

    def take(self, keep: Mask) -> Self:
        """Some of the events, for the same users."""
        return self.at(self.starts - np.searchsorted(np.flatnonzero(~keep), self.starts), keep)

    def at(self, starts: Offsets, places: Array | slice) -> Self:
        """The events at these places, divided into histories by ``starts``."""
        return type(self)(starts, **{name: x[places] for name, x in self.columns.items()})

    def having(self, flag: int) -> Mask:
        """Which events have this flag: ``INTEREST``, ``WANTED`` or ``SEEN``."""
        return np.ones(len(self), bool) if self.flags is None else self.flags & flag > 0

    def seen(self, item_count: int) -> Sparse:
        """Each user's items that ``exclude_seen`` leaves out, with any repeats."""
        items = Sparse(self.starts, self.item, item_count)
        return items if self.flags is None else items.take(self.having(SEEN))

    def flagged(self, flags: Levels) -> Self:
        """With these flags, less the interest that returns and dislikes cancel."""
        quantity = self.quantity
        if (flags & (RETURN | DISLIKE)).any():
            left = np.ones(len(self), np.float32) if quantity is None else np.abs(quantity)
            left[left == 0] = 1
            _core.cancel_events(self, UNDATED, flags, left, 1)
            quantity = None if quantity is None else np.minimum(left, np.abs(quantity))
        return replace(self, flags=flags, quantity=quantity)

    def retimed(self, time: Doubles) -> Self:
        """With these times, and in their order."""
        events, falls = replace(self, time=time), np.zeros(len(self) + 1, bool)
        falls[1:-1] = time[1:] < time[:-1]
        falls[self.starts] = False
        return events.by_user(owners(self.starts), self.user_count, 1) if falls.any() else events

    def sampled(self, step: int) -> Offsets:
        """The places of every so many events, and of fewer where one user would outweigh all."""
        places = np.arange(0, len(self), step)
        counts = np.diff(places.searchsorted(self.starts))
        most = max(int(_MOST_SAMPLED * len(places)), 50)
        strides = (counts + most - 1) // most
        return places[np.arange(len(places)) % strides.repeat(counts) == 0]

    def sampled_ratings(self) -> tuple[Floats, Domains]:
        """The stars and the domains of some events, for ``Roles.with_ratings``."""
        some = self.sampled(len(self) // RATINGS_SAMPLED + 1)
        stars = np.zeros(len(some), np.float32) if self.stars is None else self.stars[some]
        return stars, self.domain[some]

    def of_users(self, users: Array) -> Self:
        """The histories of these users, in this order. That of -1 is empty."""
        return self.at(*arrays.runs(self.starts, users))

    def followed_by(self, newer: Self, threads: int = 1) -> Self:
        """These events and the ``newer`` ones of the same users.

        If only the newer ones have times, these are undated.
        """
        if len(self) == 0 or len(newer) == 0:
            return newer if len(newer) else self
        columns: dict[str, Any] = {}
        for name in (self.columns | newer.columns).keys() - {"flags"}:
            old, new, filler = getattr(self, name), getattr(newer, name), _FILLERS.get(name, 0)
            old = np.full(len(self), filler, new.dtype) if old is None else old
            new = np.full(len(newer), filler, old.dtype) if new is None else new
            columns[name] = np.append(old, new)
        user = np.append(owners(self.starts), owners(newer.starts))
        return replace(self, **columns).by_user(user, self.user_count, threads)

    def check_shapes(self, sizes: Sizes) -> None:
        compressed(self.starts, self.user_count, self.item, sizes.items)
        shaped(self, **dict.fromkeys(self.columns, len(self)))
        within(self, domain=(0, sizes.domains - 1))
        require(self.flags is None, "the events have been flagged")


def visit_numbers(events: Histories, gap: float) -> Codes:
    """Each event's visit, counted through all histories. A longer pause than ``gap`` ends one."""
    opens = np.ones(len(events) + 1, bool)
    if events.time is not None:
        opens[1:-1] = (np.diff(events.time) > gap) | (events.time[1:] == UNDATED)
    opens[events.starts] = True
    return opens[:-1].cumsum(dtype=np.int32) - 1


def order_numbers(events: Histories, gap: float) -> Codes:
    """Each event's order, counted by their first lines. Where it names none, its visit is one."""
    opens = arrays.places_within(visit_numbers(events, gap)) % _LONGEST_ORDER == 0
    numbers = opens.cumsum(dtype=np.int32) - 1
    if events.order is None:
        return numbers
    named = owners(events.starts).astype(np.int64) << 32 | events.order.view(np.uint32)
    return pd.factorize(np.where(events.order == 0, ~numbers, named))[0].astype(np.int32)


def listings_of(users: Histories, guests: Histories | None, domains: int, items: int) -> Sparse:
    """Each domain's items that have events there, for so many domains and items."""
    parts = [users, *filter(None, [guests])]
    tables = (Sparse.of_pairs(x.domain.astype(np.int32), x.item, domains, items) for x in parts)
    return reduce(Sparse.union, tables)


def clock_sample(
    users: Histories, guests: Histories | None, shard: int = 0, shards: int = 1
) -> Array:
    """The times, users and items for ``Clock.of``, from this ``shard`` among so many."""
    step = (len(users) + len(guests or ())) * shards // CLOCK_SAMPLE + 1
    parts = [np.zeros((3, 0))]
    for events in (users, guests):
        if not events or events.time is None:
            continue
        ends = [events.time.argmin(), events.time.argmax()]
        if events is users:
            places = np.union1d(users.sampled(step), ends)
            user = users.starts.searchsorted(places, "right")
        else:  # no two events of guests are known to be one person's
            places = np.union1d(np.arange(0, len(events), step), ends)
            user = users.user_count + 1 + places
        parts.append(np.array([events.time[places], user * shards + shard, events.item[places]]))
    return np.hstack(parts)


def _ranks(time: Doubles) -> Codes:
    """Whole numbers in the order of these times. Whole seconds need no sorting for that."""
    if len(time) and time.max() - time.min() < 2**31 - 1:
        since = time - time.min()
        if np.array_equal(seconds := since.astype(np.int32), since):
            return seconds
    return np.unique(time, return_inverse=True)[1].astype(np.int32)
