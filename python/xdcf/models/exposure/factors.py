"""Weighted alternating least squares on who rated what."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Domains, Floats, owners, starts_of
from xdcf.data.index import Index
from xdcf.data.sparse import Sparse


@dataclass(frozen=True)
class Seen:
    """Who has seen what, from both sides, and which groups of items each user has entered."""

    by_user: Sparse
    groups: Domains  # by item
    group_count: int
    threads: int

    @classmethod
    def of(cls, by_user: Sparse, index: Index, threads: int) -> Self:
        return cls(by_user, *item_groups(index), threads)

    @cached_property
    def by_item(self) -> Sparse:
        return self.by_user.transposed(self.threads)

    @cached_property
    def user_groups(self) -> Sparse:
        return groups_of(self.by_user, self.groups, self.group_count)

    @cached_property
    def item_groups(self) -> Sparse:
        return Sparse(
            np.arange(len(self.groups) + 1), self.groups.astype(np.int32), self.group_count
        )

    @cached_property
    def group_users(self) -> Sparse:
        return self.user_groups.transposed(self.threads)

    @cached_property
    def group_items(self) -> Sparse:
        return self.item_groups.transposed(self.threads)


@dataclass(frozen=True)
class Factoring:
    confidence: float
    ridge: float

    def fit(self, seen: Seen, users: Floats, items: Floats, rounds: int) -> None:
        """Improve both sides' factors in place."""
        threads = seen.threads
        for _ in range(rounds):
            grams = group_grams(users, seen.group_users, threads)
            self._solve(seen.by_item, seen.item_groups, grams, users, items, 2, threads)
            grams = group_grams(items, seen.group_items, threads)
            self._solve(seen.by_user, seen.user_groups, grams, items, users, 2, threads)

    def solved(
        self, rows: Sparse, groups: Sparse, grams: Floats, other: Floats, threads: int
    ) -> Floats:
        """The factors of these rows alone, given the other side's."""
        own = np.zeros((len(rows), other.shape[1]), np.float32)
        self._solve(rows, groups, grams, other, own, 8, threads)
        return own

    def popularity(self, seen: Seen) -> Floats:
        """The score that a fit with no factors but one constant would give each item."""
        odds = (
            self.confidence * seen.by_item.counts() / (seen.group_users.counts()[seen.groups] + 10)
        )
        return (odds / (1 + odds)).astype(np.float32)

    def _solve(
        self,
        rows: Sparse,
        groups: Sparse,
        grams: Floats,
        other: Floats,
        own: Floats,
        steps: int,
        threads: int,
    ) -> None:
        _core.solve_exposure(
            rows.starts,
            rows.columns,
            groups.starts,
            groups.columns,
            other,
            grams,
            self.confidence,
            self.ridge,
            steps,
            own,
            threads,
        )


def item_groups(index: Index) -> tuple[Domains, int]:
    """Each item's group, and their number: its domain, unless the domains share their items."""
    if index.items.shared:
        return np.zeros(len(index.items), np.int16), 1
    return index.items.home, len(index.domains)


def group_grams(factors: Floats, members: Sparse, threads: int) -> Floats:
    """The Gram matrix of each group's members, one flattened in each row."""
    grams = np.zeros((len(members), factors.shape[1] ** 2), np.float32)
    for gram, (start, end) in zip(grams, pairwise(members.starts), strict=True):
        rows = factors if end - start == len(factors) else factors[members.columns[start:end]]
        gram[:] = _core.cross_product(rows, rows, threads).ravel()
    return grams


def groups_of(by_user: Sparse, groups: Domains, group_count: int) -> Sparse:
    """The groups in which each user has seen an item."""
    if group_count == 1:
        starts = starts_of(by_user.counts() > 0)
        return Sparse(starts, np.zeros(starts[-1], np.int32), 1)
    return Sparse.of_pairs(
        owners(by_user.starts), groups[by_user.columns].astype(np.int32), len(by_user), group_count
    )
