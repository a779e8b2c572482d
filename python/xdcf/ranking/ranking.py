"""A fitted ranking. It holds nothing of any user: a list follows from the items and a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, lookup, owners, zero_padded
from xdcf.data.catalogue.matches import Matches
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import NEW, NEW_AND_SIMILAR, Lists
from xdcf.ranking.query import Query
from xdcf.ranking.scorer import Scorer, Signals
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByDomain, ByItem, Sizes, require, within

# Items are compared in blocks of about this many cells, never as one items × items matrix.
_BLOCK_CELLS: Final = 1 << 18
# Pseudo-counts that smooth a user's shares of unrelated domains toward everyone's.
_SHARE_PRIOR: Final = 2

# An item with this many users is placed half by its own vector and half by one that stands in.
_HALFWAY_USERS: Final = 3
# The weights of having the same complements, and of being complements.
_SHARED: Final = 0.5
_APART: Final = 1.0
# An item borrows the complements of so many alternatives, which matters if it has few orders.
_LENDERS: Final = 10
_BORROWED: Final = 0.3


class _Part(NamedTuple):
    scorer: Scorer
    market: int
    items: Array
    users: float


@dataclass(frozen=True, eq=False)
class _Similarity:
    """Items' alternatives and complements: a row of scores, up to 1, for each of some items."""

    signals: Signals

    def alternatives(self, items: Codes, threads: int) -> Floats:
        """By their audiences and their descriptions."""
        shape = self.units.shape[1], arrays.padded(len(items))
        asked = zero_padded(lookup(self.units, items).T, *shape)
        cells = np.ascontiguousarray(_core.product(self.units, asked, threads).T[: len(items)])
        # The strongest of a row's links may be mere chance, so they count where embeddings agree.
        gains = []
        for links in self.signals.links.values():
            if links.similarity_weight and not links.from_profile:
                table = links.table.rows(items)
                at, values = (owners(table.starts), table.columns), table.arrays[2]
                support = links.similarity_weight * (0.1 + np.maximum(cells[at], 0))
                gains.append((at, support * (values / (values[table.starts[at[0]]] + 1e-12))))
        for at, gain in gains:
            cells[at] += gain
        if self._complements is not None:
            # Alternatives go with the same things, and not with each other.
            table, shared = self._complements.rows(items), self._shared
            at, own = (owners(table.starts), table.columns), table.arrays[2]
            cosines = (shared[0][items] @ shared[1]).toarray()
            apart = _APART * own / (own + 3) * (1 - cosines[at]) * np.maximum(cells[at], 0)
            cosines *= _SHARED
            cosines[at] -= apart
            cells += cosines
        for terms, by_term in self._terms:
            cells += (terms[items] @ by_term).toarray() ** 2
        cells /= 1.5
        return np.tanh(cells, out=cells)

    def complements(self, items: Codes, threads: int) -> Floats:
        """By shared orders; then by those of its alternatives, and by what its buyers like."""
        alike = self.alternatives(items, threads)
        if self._complements is None:  # the data shows no orders
            return alike
        alike[np.arange(len(items)), items] = 0
        alike, table = alike.clip(0), self._complements
        lenders, weights = _core.top_k(alike, min(_LENDERS, alike.shape[1]), threads)
        borrowed = table.rows(lenders.ravel())
        popularity = self.signals.columns["popularity.root_share"]
        guesses = 0.1 * (alike + 1e-3 * weights[:, :1]) * popularity
        lender = owners(borrowed.starts)
        loans = _BORROWED * weights.ravel()[lender] ** 2 * borrowed.arrays[2]
        np.add.at(guesses, (lender // lenders.shape[1], borrowed.columns), loans)
        # A close alternative is a complement only as far as orders show it.
        guesses *= (1.001 - alike / (weights[:, :1] + 1e-9)) ** 2
        cells = guesses + table.rows(items).to_scipy().toarray() * (1 - 0.75 * alike)
        return cells / (cells + 3)

    @property
    def _complements(self) -> Sparse | None:
        together = self.signals.fitted.get("together")
        return together.links["complements"].table if together else None

    @cached_property
    def _shared(self) -> tuple[Any, Any]:
        """Each item's complements at about unit length, by rows and by columns."""
        assert self._complements is not None
        rows = self._complements.to_scipy()
        rows = (rows / np.sqrt((rows * rows).sum(axis=1) + 1)[:, None]).tocsr()
        return rows, rows.T.tocsr()

    @cached_property
    def units(self) -> Floats:
        """All spaces side by side: unit vectors, but shorter for items of which little is known."""
        signals = self.signals
        stand_in_share = (_HALFWAY_USERS / (_HALFWAY_USERS + signals.item_users))[:, None]
        spaces: dict[str, Array] = {}
        for name, each in signals.embeddings.items():
            if each.space is None and not (each.blocks or each.is_sequential):
                spaces[name] = each.items
            elif each.space in spaces:
                spaces[each.space] = spaces[each.space] + stand_in_share * each.items
        units = []
        for vectors in spaces.values():
            # Best sellers all point one way, since everyone buys them.
            popular = arrays.unit_rows(np.einsum("i,ij->j", signals.item_users, vectors)[None])
            squares = np.einsum("ij,ij->i", vectors, vectors)
            vectors = vectors - np.einsum("ij,kj->ik", vectors, popular) * popular
            lengths = np.sqrt(len(spaces) * (squares + 0.2 * squares.mean() + 1e-12))
            units.append(vectors / lengths[:, None])
        return np.hstack(units or [np.zeros((len(signals.members), 8), np.float32)])

    @cached_property
    def _terms(self) -> list[tuple[Any, Any]]:
        rows = [each.to_scipy() for each in self.signals.sparse_embeddings.values()]
        return [(each, each.T.tocsr()) for each in rows]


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

    def vectors(self) -> Floats:
        """A row for each item, whose products with others are about the cosines of their buyers."""
        first, *others = (each.units for each in self._similarities)
        if self.products is None and (self.shares_items or not others):
            return first
        vectors = zero_padded(first, len(first), max(x.shape[1] for x in [first, *others]))
        for scorer, units in zip(self.scorers[1:], others, strict=True):
            members = scorer.signals.members
            vectors[members] = zero_padded(units, *vectors.shape)[members]
        return vectors[self.product_of]

    def build_tables(self) -> None:
        """Those of items' lists, which otherwise wait for the first such list."""
        for each in self._similarities:
            _ = each.units, each._terms, each._complements is None or each._shared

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
            if own not in (None, scorer):
                continue
            members = each.signals.members
            members = members if self.products is None else members[products]
            score = each.complements if query.placement == "together" else each.alternatives
            asked = np.where(lookup(members, query.users), lookup(products, query.users), -1)
            if own is not None and self.matches is not None:  # another shop's item is its match
                known = np.where(members, products, -1)
                known[self.matches.product[members]] = products[members]
                asked = lookup(known[self.matches.product], query.users, -1)
            rows = np.flatnonzero(asked >= 0)
            barred = np.flatnonzero(
                ~(members if query.allowed is None else members & query.allowed)
            )
            # One pass over the items' embeddings serves eight as cheaply as one.
            step = max(_BLOCK_CELLS // len(members), 8)
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                items = query.users[block]
                cells = score(asked[block], threads)
                cells = cells if self.products is None else cells.take(products, axis=1)
                blank = np.flatnonzero(cells[:, 0] == 0)  # which spares most rows a pass
                cells[blank[~cells[blank].any(axis=1)]] = -np.inf
                cells[np.arange(len(items)), items] = cells[:, barred] = -np.inf
                lists.put(block, Lists(self._codes[None], cells).best(query, k, threads))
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
        joined.scores[joined.items < 0] = -np.inf
        return joined.best(query, k, threads)

    @cached_property
    def _item_users(self) -> Floats:
        users = np.sum([scorer.signals.item_users for scorer in self.scorers], axis=0)
        return users[self.product_of]

    @cached_property
    def product_of(self) -> Codes:
        """``products``, also where no items are matched."""
        return self._codes if self.products is None else self.products

    @cached_property
    def _codes(self) -> Codes:
        return np.arange(self.item_count, dtype=np.int32)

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
    def _similarities(self) -> list[_Similarity]:
        return [_Similarity(scorer.signals) for scorer in self.scorers]


def _counts_among(rows: Sparse, items: Array) -> Array:
    return rows.take(np.isin(rows.columns, items)).counts()
