"""What a model learns from: ratings as codes and stars, in an order that ignores the file's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np
import pyarrow as pa

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Mask, Offsets, owners
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.matches import match_items
from xdcf.data.events import Events, Ratings
from xdcf.data.histories import Histories
from xdcf.data.index import Index, Pairs
from xdcf.data.matching import find_repeats
from xdcf.data.sparse import Sparse

_BLOCK: Final = 1 << 16
# Pseudo-ratings at the mean of all, which steady the mean of a domain that has few.
_MEAN_PRIOR: Final = 5
# A domain is large from this share of the ratings and this many. Chosen on the benchmarks' data.
_LARGE_SHARE: Final = 0.2
_LARGE_COUNT: Final = 10_000
# Matches must cover this share of some domain's items. From so many pairs, their mean ratings must
# also correlate by two standard errors: wrong matches cost a thin domain 2% in RMSE.
_MATCHED_SHARE, _TESTABLE = 0.1, 100


@dataclass(frozen=True)
class RatingRows:
    """Ratings sorted by user and then item. User ``u`` has rows ``starts[u]:starts[u + 1]``."""

    starts: Offsets
    item: Codes
    domain: Domains
    stars: Floats  # every scale stretched to run from 1 to 5

    @classmethod
    def latest(cls, histories: Histories, index: Index, threads: int) -> "RatingRows":
        """Each user's latest rating of each item."""
        stars = np.zeros(len(histories), np.float32) if histories.stars is None else histories.stars
        pairs = Pairs(owners(histories.starts), histories.item, histories.domain)
        starts, order = _sorted(pairs, stars > 0, None, histories.user_count, index, threads)
        return cls(starts, pairs.item[order], pairs.domain[order], stars[order])

    def __len__(self) -> int:
        return len(self.item)

    def pairs(self) -> Pairs:
        return Pairs(owners(self.starts), self.item, self.domain)

    def take(self, keep: Mask) -> "RatingRows":
        starts = np.searchsorted(np.flatnonzero(keep), self.starts)
        return RatingRows(starts, self.item[keep], self.domain[keep], self.stars[keep])

    def residuals(self, score: Callable[[Pairs], Floats]) -> Floats:
        """The stars less their scores, worked out in blocks to spare memory."""
        pairs, residuals = self.pairs(), self.stars.copy()
        for start in range(0, len(self), _BLOCK):
            block = slice(start, start + _BLOCK)
            residuals[block] -= score(pairs.take(block))
        return residuals


@dataclass(frozen=True)
class Groups:
    """All the ratings of some users, or of some items. ``other`` holds the other side's codes."""

    of_users: bool
    codes: Codes
    starts: Offsets
    other: Codes
    domain: Domains
    stars: Floats
    levels: Levels

    def pairs(self) -> Pairs:
        own = self.codes[owners(self.starts)]
        return Pairs(*((own, self.other) if self.of_users else (self.other, own)), self.domain)


@dataclass(frozen=True)
class Training:
    """The rows of one fit. A user, an item or a domain may have none."""

    index: Index
    rows: RatingRows
    review: pa.LargeStringArray | None = None
    user_features: Catalogue | None = None  # only for a model that predicts from features
    item_features: Catalogue | None = None
    products: Codes | None = None  # as in ``Matches``, where separate shops sell the same things

    @classmethod
    def of(cls, events: Events, threads: int, reviews: bool = False) -> Self:
        """The latest rating of each user and item among ``events``, which must have ratings."""
        index, rating, review = events.index, events.rating, events.review
        assert rating is not None
        rated = None if isinstance(events, Ratings) else ~np.isnan(rating) & (events.user >= 0)
        pairs, times = events.pairs, events.timestamp
        starts, order = _sorted(pairs, rated, times, len(index.users), index, threads)
        item, domain = np.empty(len(order), np.int32), np.empty(len(order), np.int16)
        stars = np.empty(len(order), np.float32)
        # In blocks, since the temporary arrays would outweigh the result.
        for start in range(0, len(order), _BLOCK):
            block = slice(start, start + _BLOCK)
            places = order[block].astype(np.intp)
            item[block], domain[block] = events.item[places], events.domain[places]
            stars[block] = index.to_stars(rating[places], domain[block])
        review = review.take(order) if reviews and review is not None else None
        return cls(index, RatingRows(starts, item, domain, stars), review)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def user_count(self) -> int:
        return len(self.index.users)

    @property
    def item_count(self) -> int:
        return len(self.index.items)

    @property
    def domain_count(self) -> int:
        return len(self.index.domains)

    def counts(self) -> tuple[Offsets, Offsets]:
        """How many ratings each user has, and each item."""
        return np.diff(self.rows.starts), _core.count_codes(self.rows.item, self.item_count)

    def matrix(self) -> Sparse:
        """The stars of users by items."""
        return Sparse(self.rows.starts, self.rows.item, self.item_count, self.rows.stars)

    def levels(self) -> Levels:
        """Each row's level on its domain's scale, counted from 0."""
        return self.index.to_levels(self.rows.stars, self.rows.domain)

    def domain_means(self) -> Floats:
        """Each domain's mean stars, drawn a little toward the mean of all."""
        overall = self.rows.stars.mean(dtype=np.float64)
        if self.domain_count == 1:
            return np.array([overall], np.float32)
        totals = np.bincount(self.rows.domain, self.rows.stars, self.domain_count)
        counts = np.bincount(self.rows.domain, minlength=self.domain_count)
        return ((totals + _MEAN_PRIOR * overall) / (counts + _MEAN_PRIOR)).astype(np.float32)

    def take(self, keep: Mask) -> Self:
        """Some of the rows, under the same codes."""
        review = None if self.review is None else self.review.filter(pa.array(keep))
        return replace(self, rows=self.rows.take(keep), review=review)

    def with_products(self, threads: int) -> Self:
        """With the catalogue's matches, if they are many and the ratings do not belie them."""
        catalogue, homes, rows = self.item_features, self.index.items.home, self.rows
        if catalogue is None or self.index.shared != "none" or self.domain_count == 1:
            return self
        products = match_items(catalogue, homes, self.counts()[1], threads).product
        matched = products != np.arange(len(homes))
        is_common = (np.bincount(homes, matched) > _MATCHED_SHARE * np.bincount(homes)).any()
        residuals = rows.stars - self.domain_means()[rows.domain]
        means = arrays.group_means(rows.item, residuals, len(homes), _MEAN_PRIOR)
        both = np.array([means, means[products]])[:, matched & (means * means[products] != 0)]
        agree = len(both.T) < _TESTABLE or np.corrcoef(both)[0, 1] * len(both.T) ** 0.5 > 2
        return replace(self, products=products) if is_common and agree else self

    def pooled(self, threads: int) -> Self:
        """As if the domains shared their items, each product under one code."""
        if self.products is None:
            return self
        index = replace(self.index, items=replace(self.index.items, shared=True))
        rows, item = self.rows, self.products[self.rows.item]
        order = _core.sort_pairs(owners(rows.starts), item, self.user_count, threads)[1]
        rows = RatingRows(rows.starts, item[order], rows.domain[order], rows.stars[order])
        return replace(self, index=index, rows=rows)

    def hold_out(self, seed: int, share: float = 0.1, most: int = 100_000) -> tuple[Self, Self]:
        """Split the rows at random, into those to fit and at least one to validate on."""
        held = np.zeros(len(self), bool)
        count = min(max(round(share * len(self)), 1), most)
        held[np.random.default_rng(seed).choice(len(self), count, False, shuffle=False)] = True
        return self.take(~held if len(self) > 1 else held), self.take(held)


def _sorted(
    pairs: Pairs, rated: Mask | None, times: Doubles | None, users: int, index: Index, threads: int
) -> tuple[Offsets, Array]:
    """The start of each of so many ``users``, and the rows by user, item and domain.

    Of the ``rated`` rows, only each pair's latest is kept. None keeps all rows.
    """
    if rated is None and index.shared != "both":
        return _core.sort_pairs(pairs.user, pairs.item, users, threads)
    rows = np.arange(len(pairs.user)) if rated is None else np.flatnonzero(rated)
    if rated is not None and (repeats := find_repeats(pairs.take(rows))).count:
        rows = rows[repeats.kept(len(rows), None if times is None else times[rows])]
    if index.shared == "both":  # a user may then rate an item once in each domain
        rows = rows[pairs.domain[rows].argsort(kind="stable")]
    starts, order = _core.sort_pairs(pairs.user[rows], pairs.item[rows], users, threads)
    return starts, rows[order]


def are_large(counts: Array) -> Mask:
    """Which domains, by their numbers of ratings, have enough to be modelled on their own."""
    return counts >= max(_LARGE_SHARE * counts.sum(), _LARGE_COUNT)
