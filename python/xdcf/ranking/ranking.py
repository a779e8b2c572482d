"""A fitted ranking. It holds nothing of any user: a list follows from the items and a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, lookup
from xdcf.data.catalogue.matches import Matches
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import NEW, NEW_AND_SIMILAR, Lists
from xdcf.ranking.query import Query
from xdcf.ranking.scorer import Scorer
from xdcf.ranking.similarity import Similarity
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByDomain, ByItem, Sizes, require, within

# Items are compared in blocks of about this many cells, never as one items × items matrix.
_BLOCK_CELLS: Final = 1 << 18
# Pseudo-counts that smooth a user's shares of unrelated domains toward everyone's.
_SHARE_PRIOR: Final = 2


class _Part(NamedTuple):
    scorer: Scorer
    market: int
    items: Array
    users: float


@dataclass(frozen=True, eq=False)
class Ranking(Stored):
    """One scorer for each set of related domains, which is usually one in all."""

    scorers: tuple[Scorer, ...]
    holdout: str  # what the first one's blend was trained on; "none" if it is fixed
    event_count: int = 0  # at the fit
    added: ByItem[Doubles | None] = None  # when an update brought it, or ``UNDATED``
    scorer_of: ByDomain[Domains | None] = None  # where the domains are markets
    matches: Matches | None = None  # where they are shops that share no ID
    products: ByItem[Codes | None] = None  # the matched item that its scorer knows it as
    shares_items: bool = False  # between the domains; each scorer then has them all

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
        if (scorer := self._scorer_for(query)) is None:
            lists = self._merged(query, k, threads)
        else:
            lists = scorer.top(query, k, threads)
        if lists.reasons is not None and lists.because is not None and "content" in self.signals:
            is_new = (self._item_users[lists.items] == 0) & (lists.because != lists.items)
            lists.reasons[is_new] = np.where(lists.because[is_new] < 0, NEW, NEW_AND_SIMILAR)
        return lists

    def scorer_by_domain(self, index: Index) -> Domains:
        """A domain that had no items goes with the largest."""
        if self.scorer_of is not None:
            return self.scorer_of
        scorer_of = np.zeros(len(index.domains), np.int16)
        for place, scorer in enumerate(self.scorers):
            scorer_of[index.items.home[: self.item_count][scorer.signals.members]] = place
        return scorer_of

    def check_shapes(self, sizes: Sizes) -> None:
        require(self.scorers, "the ranker has no scorer")
        owned = np.sum([scorer.signals.members for scorer in self.scorers], axis=0)
        within(self, product_of=(0, sizes.items - 1))
        is_owned = self.shares_items or (owned[self.product_of] == 1).all()
        require(is_owned, "each item needs one scorer")
        if self.scorer_of is not None:
            within(self, scorer_of=(0, len(self.scorers) - 1))

    def _scorer_for(self, query: Query) -> Scorer | None:
        """None if its lists draw on several scorers, or shops. All its users are in one market."""
        if self.scorer_of is not None and query.markets is not None and query.markets[0] >= 0:
            return self.scorers[self.scorer_of[query.markets[0]]]
        return self.scorers[0] if self.shares_items or len(self._parts) == 1 else None

    def _similar(self, query: Query, k: int, threads: int) -> Lists:
        """An unknown item gets no list, nor does one with no events and no description."""
        lists = Lists.blank(query, k)
        own, products = self._scorer_for(query), self.product_of
        for scorer, each in zip(self.scorers, self._similarities, strict=True):
            members = each.signals.members[products] & (own in (None, scorer))
            score = each.complements if query.placement == "together" else each.alternatives
            known = np.where(members, products, -1)
            if own is not None and self.matches is not None:  # another shop's item is its match
                known[self.matches.product[members]] = products[members]
                known = known[self.matches.product]
            asked = lookup(known, query.users, -1)
            rows = np.flatnonzero(asked >= 0)
            barred = ~members if query.allowed is None else ~(members & query.allowed)
            # One pass over the items' embeddings serves eight as cheaply as one.
            step = max(_BLOCK_CELLS // len(members), 8)
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                items = query.users[block]
                cells = score(asked[block], threads)
                cells = cells if self.products is None else cells.take(products, axis=1)
                cells[~cells.any(axis=1)] = -np.inf
                cells[np.arange(len(items)), items] = cells[:, barred] = -np.inf
                lists.put(block, Lists(*_core.top_k(cells, k, threads)))
        return lists

    def _merged(self, query: Query, k: int, threads: int) -> Lists:
        """Each part's probabilities, times its share of the user's events."""
        assert query.histories is not None
        events = query.histories.of_users(query.users)
        items = Sparse(events.starts, events.item, 0).take(events.having(INTEREST))
        parts, total = [], max(sum(part.users for part in self._parts), 1)
        for scorer, market, members, users in self._parts:
            markets = np.full(len(items), market, np.int16)
            lists = scorer.top(query.changed(markets=markets), k, threads)
            prior = _SHARE_PRIOR * (users + 1) / total
            shares = (_counts_among(items, members) + prior) / (items.counts() + _SHARE_PRIOR)
            if (baskets := query.baskets) is not None:  # a cart goes by its own items
                shares = (_counts_among(baskets, members) + 0.1 * shares) / (baskets.counts() + 0.1)
            lists.scores *= shares[:, None]
            parts.append(lists.arrays)
        joined = Lists(*map(np.hstack, zip(*parts, strict=True)))
        best = np.where(joined.items < 0, 1, -joined.scores).argsort(axis=1, kind="stable")[:, :k]
        return Lists(*(np.take_along_axis(array, best, 1) for array in joined.arrays))

    @cached_property
    def _item_users(self) -> Floats:
        users = np.sum([scorer.signals.item_users for scorer in self.scorers], axis=0)
        return users[self.product_of]

    @cached_property
    def product_of(self) -> Codes:
        """``products``, also where no items are matched."""
        itself = np.arange(self.item_count, dtype=np.int32)
        return itself if self.products is None else self.products

    @cached_property
    def _parts(self) -> list[_Part]:
        """What has items of its own: each scorer, or each of its shops."""
        parts = []
        for scorer in self.scorers:
            signals, shops = scorer.signals, scorer.signals.markets
            users = signals.item_users.sum()
            if shops is None or shops.own_items is None:
                parts.append(_Part(scorer, NO_DOMAIN, np.flatnonzero(signals.members), users))
                continue
            by_shop = np.split(shops.own_items, shops.listings.starts[1:-1])
            shares = shops.column("own_part")[len(shops.own_items) :]
            open_shops = np.flatnonzero(shops.listings.counts()).tolist()
            parts += [_Part(scorer, at, by_shop[at], users * shares[at]) for at in open_shops]
        return parts

    @cached_property
    def _similarities(self) -> list[Similarity]:
        return [Similarity(scorer.signals) for scorer in self.scorers]


def _counts_among(rows: Sparse, items: Array) -> Array:
    return rows.take(np.isin(rows.columns, items)).counts()
