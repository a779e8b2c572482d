"""A fitted ranking. It holds nothing of any user: a list follows from the items and a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Domains, Doubles, Floats, Mask, lookup, owners
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import NEW, NEW_AND_SIMILAR, Lists
from xdcf.ranking.query import Query
from xdcf.ranking.scorer import Scorer
from xdcf.ranking.similarity import Similarity
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByItem, Sizes, require

# Items are compared in blocks of about this many cells, never as one items × items matrix.
_BLOCK_CELLS: Final = 1 << 18
# Pseudo-counts that smooth a user's shares of unrelated domains toward everyone's.
_SHARE_PRIOR: Final = 2


@dataclass(frozen=True, eq=False)
class Ranking(Stored):
    """One scorer for each set of related domains, which is usually one in all."""

    scorers: tuple[Scorer, ...]
    holdout: str  # what the first one's blend was trained on; "none" if it is fixed
    event_count: int = 0  # at the fit
    added: ByItem[Doubles | None] = None  # when an update brought it, or ``UNDATED``

    @property
    def signals(self) -> tuple[str, ...]:
        """The names of the signals that the data could support."""
        return tuple({name: 0 for scorer in self.scorers for name in scorer.signals.fitted})

    @property
    def item_count(self) -> int:
        return len(self.scorers[0].signals.members)

    def top(self, query: Query, k: int, threads: int = 1) -> Lists:
        """The best ``k`` items that pass the query's filters, whatever the ``threads``.

        A score is a share of the user's events, or for an item's list a strength of up to 1.
        """
        if query.similar:
            return self._similar(query, k, threads)
        if len(self.scorers) == 1:
            lists = self.scorers[0].top(query, k, threads)
        else:
            lists = self._merged(query, k, threads)
        if lists.reasons is not None and lists.because is not None and "content" in self.signals:
            is_new = (self._item_users[lists.items] == 0) & (lists.because != lists.items)
            lists.reasons[is_new] = np.where(lists.because[is_new] < 0, NEW, NEW_AND_SIMILAR)
        return lists

    def members(self, domains: Domains) -> list[Mask]:
        """Each scorer's items, given the ``domains`` of its own and of any new ones after them."""
        # A new item goes where its domain is, and a new domain with the largest.
        scorer_of = np.zeros(domains.max() + 1, np.int16)
        for place, scorer in enumerate(self.scorers):
            scorer_of[domains[: self.item_count][scorer.signals.members]] = place
        return [scorer_of[domains] == place for place in range(len(self.scorers))]

    def check_shapes(self, sizes: Sizes) -> None:
        require(self.scorers, "the ranker has no scorer")
        owned = np.sum([scorer.signals.members for scorer in self.scorers], axis=0)
        require((owned == 1).all(), "each item needs one scorer")

    def _similar(self, query: Query, k: int, threads: int) -> Lists:
        """An unknown item gets no list, nor does one with no events and no description."""
        lists = Lists.blank(query, k)
        for each in self._similarities:
            members = each.signals.members
            score = each.complements if query.placement == "together" else each.alternatives
            rows = np.flatnonzero(lookup(members, query.users))
            barred = ~members if query.allowed is None else ~(members & query.allowed)
            # One pass over the items' embeddings serves eight as cheaply as one.
            step = max(_BLOCK_CELLS // len(members), 8)
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                items = query.users[block]
                cells = score(items, threads)
                cells[~cells.any(axis=1)] = -np.inf
                cells[np.arange(len(items)), items] = cells[:, barred] = -np.inf
                lists.put(block, Lists(*_core.top_k(cells, k, threads)))
        return lists

    def _merged(self, query: Query, k: int, threads: int) -> Lists:
        """Each scorer's probabilities, times its share of the user's events."""
        assert query.histories is not None
        events = query.histories.of_users(query.users)
        items = Sparse(events.starts, events.item, 0).take(events.having(INTEREST))
        parts, total = [], max(self._item_users.sum(), 1)
        for scorer in self.scorers:
            is_own = scorer.signals.members[items.columns]
            own = np.bincount(owners(items.starts), is_own, len(items))
            usual = (scorer.signals.item_users.sum() + 1) / total
            lists = scorer.top(query, k, threads)
            shares = (own + _SHARE_PRIOR * usual) / (items.counts() + _SHARE_PRIOR)
            if (baskets := query.baskets) is not None:  # a cart goes by its own items
                own = np.bincount(
                    owners(baskets.starts), scorer.signals.members[baskets.columns], len(items)
                )
                shares = (own + 0.1 * shares) / (baskets.counts() + 0.1)
            lists.scores *= shares[:, None]
            parts.append(lists.arrays)
        joined = Lists(*map(np.hstack, zip(*parts, strict=True)))
        best = np.where(joined.items < 0, 1, -joined.scores).argsort(axis=1, kind="stable")[:, :k]
        return Lists(*(np.take_along_axis(array, best, 1) for array in joined.arrays))

    @cached_property
    def _item_users(self) -> Floats:
        return np.sum([scorer.signals.item_users for scorer in self.scorers], axis=0)

    @cached_property
    def _similarities(self) -> list[Similarity]:
        return [Similarity(scorer.signals) for scorer in self.scorers]
