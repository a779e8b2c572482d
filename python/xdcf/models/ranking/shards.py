"""Events divided by user. A fit sees them only through ``Shards``, so it can span machines."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Final, Generic, Self, TypeVar

import numpy as np

from xdcf import _core
from xdcf.arrays import Mask, Offsets, counts_of, owners
from xdcf.data.sparse import Sparse
from xdcf.models.ranking.histories import Histories

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

# So that no temporary array is as long as all the events.
_BLOCK: Final = 1 << 21


@dataclass(frozen=True, eq=False)
class Shard:
    """All the events of some users."""

    histories: Histories
    item_count: int
    threads: int
    number: int = 0  # keys its random draws
    profiles: Sparse | None = None  # each user's terms
    guests: Histories | None = None  # events of no known user, which count for popularity alone

    @cached_property
    def by_user(self) -> Sparse:
        """Each user's distinct items."""
        return self.by_item.transposed(self.threads)

    @cached_property
    def by_item(self) -> Sparse:
        """Each item's distinct users."""
        events = self.histories
        user = owners(events.starts)
        starts, order = _core.sort_pairs(events.item, user, self.item_count, self.threads)
        return Sparse(starts, user[order], events.user_count).distinct()

    def item_events(self) -> Offsets:
        return counts_of(self.histories.item, self.item_count)

    def keeping(self, events: Mask) -> Self:
        return replace(self, histories=self.histories.take(events))

    def among(self, items: Mask) -> Self:
        """Only the events of these items."""
        guests = self.guests and self.guests.take(items[self.guests.item])
        return replace(self.keeping(items[self.histories.item]), guests=guests)

    def blocks(self) -> Iterator[Histories]:
        """All events, the guests' too, a few at a time and no longer by user."""
        for events in filter(None, (self.histories, self.guests)):
            for start in range(0, len(events), _BLOCK):
                yield events.at(events.starts[:1], slice(start, start + _BLOCK))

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

    def map(self, work: Callable[..., _Result], *arguments: Any) -> "Shards[_Result]":
        """``work(part, *arguments)`` for each part, left where the part is."""
        return Shards([work(part, *arguments) for part in self.parts])

    def total(
        self,
        work: Callable[..., _Result],
        *arguments: Any,
        add: Callable[[_Result, _Result], _Result] = operator.add,
    ) -> _Result:
        """The results of ``work`` added up, in an order that does not depend on the machines."""
        return reduce(add, (work(part, *arguments) for part in self.parts))


def add_each(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))
