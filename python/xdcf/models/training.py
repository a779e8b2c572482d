"""What a model learns from: ratings as codes and stars, in an order that ignores the file's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np
import pyarrow as pa

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Floats, Levels, Mask, Offsets, owners, runs
from xdcf.data.index import Index, Pairs
from xdcf.data.ratings import Ratings
from xdcf.data.sparse import Sparse

_BLOCK: Final = 1 << 16


@dataclass(frozen=True)
class Rows:
    """Ratings sorted by user and then item. User ``u`` has rows ``starts[u]:starts[u + 1]``."""

    starts: Offsets
    item: Codes
    domain: Domains
    stars: Floats  # every scale stretched to run from 1 to 5

    @classmethod
    def of(cls, pairs: Pairs, stars: Floats, index: Index, threads: int) -> "Rows":
        """Sort these rows. Of a repeated pair, the last stands."""
        return _latest(pairs, stars, len(index.users), index.shared == "both", threads)

    def __len__(self) -> int:
        return len(self.item)

    def merged(self, newer: "Rows", by_domain: bool, threads: int) -> "Rows":
        """With ``by_domain``, a user may rate an item once in each domain."""
        if len(self) == 0:
            return newer
        pairs = self.pairs().followed_by(newer.pairs())
        return _latest(
            pairs, np.append(self.stars, newer.stars), len(self.starts) - 1, by_domain, threads
        )

    def renumbered(self, users: Codes, moved_items: Codes | None) -> "Rows":
        """The rows of these users (none for -1), with each item's new code in ``moved_items``."""
        starts, places = runs(self.starts, users)
        item = self.item[places] if moved_items is None else moved_items[self.item[places]]
        return Rows(starts, item, self.domain[places], self.stars[places])

    def pairs(self) -> Pairs:
        return Pairs(owners(self.starts), self.item, self.domain)

    def take(self, keep: Mask) -> "Rows":
        starts = np.searchsorted(np.flatnonzero(keep), self.starts)
        return Rows(starts, self.item[keep], self.domain[keep], self.stars[keep])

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
    rows: Rows
    review: pa.LargeStringArray | None = None
    user_features: Floats | None = None  # one row for each code
    item_features: Floats | None = None

    @classmethod
    def of(cls, ratings: Ratings, threads: int, reviews: bool = False) -> Self:
        index = ratings.index
        starts, order = _sorted(ratings.pairs, len(index.users), index.shared == "both", threads)
        item, domain = np.empty(len(order), np.int32), np.empty(len(order), np.int16)
        stars = np.empty(len(order), np.float32)
        # In blocks, since the temporary arrays would outweigh the result.
        for start in range(0, len(order), _BLOCK):
            block = slice(start, start + _BLOCK)
            places = order[block].astype(np.intp)
            item[block], domain[block] = ratings.item[places], ratings.domain[places]
            stars[block] = index.to_stars(ratings.rating[places], domain[block])
        review = ratings.review
        return cls(
            index,
            Rows(starts, item, domain, stars),
            review.take(order) if reviews and review is not None else None,
        )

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

    def matrix(self, values: Floats | None = None) -> Sparse:
        """Users by items, holding the stars or these ``values``."""
        rows = self.rows
        return Sparse(
            rows.starts, rows.item, self.item_count, rows.stars if values is None else values
        )

    def levels(self) -> Levels:
        """Each row's level on its domain's scale, counted from 0."""
        return self.index.to_levels(self.rows.stars, self.rows.domain)

    def domain_means(self, values: Array | None = None) -> Floats:
        """Each domain's mean stars (or ``values``), drawn a little toward the mean of all."""
        values = self.rows.stars if values is None else values
        overall = values.mean(dtype=np.float64)
        if self.domain_count == 1:
            return np.array([overall], np.float32)
        totals = np.bincount(self.rows.domain, values, self.domain_count)
        counts = np.bincount(self.rows.domain, minlength=self.domain_count)
        return ((totals + 5 * overall) / (counts + 5)).astype(np.float32)

    def take(self, keep: Mask) -> Self:
        """Some of the rows, under the same codes."""
        return replace(
            self,
            rows=self.rows.take(keep),
            review=None if self.review is None else self.review.filter(pa.array(keep)),
        )

    def hold_out(self, seed: int, share: float = 0.1, most: int = 100_000) -> tuple[Self, Self]:
        """Split the rows at random, into those to fit and at least one to validate on."""
        held = np.zeros(len(self), bool)
        count = min(max(round(share * len(self)), 1), most)
        held[np.random.default_rng(seed).choice(len(self), count, False, shuffle=False)] = True
        return self.take(~held if len(self) > 1 else held), self.take(held)


def _sorted(pairs: Pairs, user_count: int, by_domain: bool, threads: int) -> tuple[Offsets, Array]:
    if not by_domain:
        return _core.sort_pairs(pairs.user, pairs.item, user_count, threads)
    first = pairs.domain.argsort(kind="stable")
    starts, order = _core.sort_pairs(pairs.user[first], pairs.item[first], user_count, threads)
    return starts, first[order]


def _latest(pairs: Pairs, stars: Floats, user_count: int, by_domain: bool, threads: int) -> Rows:
    starts, order = _sorted(pairs, user_count, by_domain, threads)
    pairs = pairs.take(order)
    last = np.ones(len(order), bool)
    last[:-1] = np.any([keys[1:] != keys[:-1] for keys in pairs[: 2 + by_domain]], axis=0)
    rows = Rows(starts, pairs.item, pairs.domain, stars[order])
    return rows if last.all() else rows.take(last)


def are_large(counts: Array) -> Mask:
    """Which domains, by their numbers of ratings, have enough to be modelled on their own."""
    return counts >= max(0.2 * counts.sum(), 10_000)
