"""Validation cases: lists to ask for, and their right answers."""

from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import scipy

from xdcf.arrays import Array, Mask, owners
from xdcf.data.histories import Histories
from xdcf.data.sparse import Sparse
from xdcf.ranking.query import Query
from xdcf.ranking.scorer import Signals
from xdcf.ranking.shards import Shard

# A case's list is of all items, of the hidden items, or of the domain with this code.
ALL_ITEMS: Final = -1
NEW_ITEMS: Final = -2


class Cases(NamedTuple):
    query: Query
    answers: Sparse  # a row of items for each of the query's users
    scope: int = ALL_ITEMS

    @classmethod
    def of(
        cls, shard: Shard, placement: str, users: Array, past: Histories, answers: Sparse
    ) -> "Cases":
        """For these users of the shard, with a history and a row of ``answers`` each."""
        profiles = None if shard.profiles is None else shard.profiles.rows(users)
        codes = np.arange(len(users), dtype=np.int32)
        query = Query(codes, placement=placement, histories=past, profiles=profiles)
        return cls(query.changed(markets=shard.markets[users]), answers)

    def asking(self, **fields: Any) -> "Cases":
        return self._replace(query=self.query.changed(**fields))

    @property
    def histories(self) -> Histories:
        assert self.query.histories is not None
        return self.query.histories

    def take(self, rows: Array) -> "Cases":
        return Cases(self.query.take(rows), self.answers.rows(rows), self.scope)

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
        return Cases(query, answers, self.scope).take(np.flatnonzero(answers.counts()))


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
