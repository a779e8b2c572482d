"""Fitted exposure: a blend of factors, item neighbours and popularity, and its top items."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import (
    Codes,
    Domains,
    Floats,
    Mask,
    Offsets,
    embed,
    lookup,
    owners,
    padded,
    runs,
)
from xdcf.data.index import Index
from xdcf.data.sparse import Sparse
from xdcf.models.exposure.factors import Factoring, Seen, group_grams, groups_of, item_groups
from xdcf.models.learned import Learned
from xdcf.models.storage.shapes import (
    MAX_FACTORS,
    NOT_NEGATIVE,
    Sizes,
    compressed,
    require,
    shaped,
    within,
)

MIX_SIZE: Final = 11
# Of conjugate gradients. Within one group the ridge weighs heavily, so few are enough.
_FOCUS_STEPS: Final = 3


@dataclass(frozen=True)
class Neighbours:
    starts: Offsets
    items: Codes
    weights: Floats


@dataclass(frozen=True, eq=False)
class Items(Learned):
    """The items' side, which every view of other users shares."""

    factors: Floats
    groups: Domains
    group_count: int
    popularity: Floats
    neighbours: Neighbours

    @cached_property
    def ranker(self) -> _core.Ranker:
        near = self.neighbours
        return _core.Ranker(
            self.factors,
            self.groups,
            self.group_count,
            self.popularity,
            near.starts,
            near.items,
            near.weights,
        )

    @cached_property
    def grams(self) -> Floats:
        nobody = Sparse(np.zeros(1, np.int64), np.zeros(0, np.int32), len(self.groups))
        return group_grams(
            self.factors, Seen(nobody, self.groups, self.group_count, 1).group_items, 1
        )

    @cached_property
    def _directions(self) -> Floats:
        """Unit vectors, but shorter for the items about which little is known."""
        squares = np.einsum("ij,ij->i", self.factors, self.factors)
        return self.factors / np.sqrt(squares + 0.2 * squares.mean() + 1e-12)[:, None]

    def similarities(self, items: Codes, threads: int) -> Floats:
        """A row for each of these: half the cosine of factors, half the neighbours' weights."""
        asked = embed(lookup(self._directions, items).T, self.factors.shape[1], padded(len(items)))
        cells = np.ascontiguousarray(
            _core.product(self._directions, asked, threads).T[: len(items)]
        )
        near = self.neighbours
        starts, places = runs(near.starts, items)
        rows = owners(starts)
        strongest = near.weights[places[starts[rows]]]
        cells[rows, near.items[places]] += near.weights[places] / strongest
        return cells / np.float32(2)


@dataclass(frozen=True)
class Exposure:
    users: Floats
    items: Items
    factoring: Factoring
    mixes: Floats  # by group, the fields of ``Mix`` in ``exposure.hpp``
    power: float  # exposure is the blend to this power

    def top(
        self,
        users: Codes,
        seen: Sparse,
        allowed: Mask | None,
        exclude_seen: bool,
        k: int,
        threads: int,
    ) -> tuple[Codes, Floats]:
        """The ``k`` most exposed items of each user, padded with -1, and their exposure."""
        mask = np.zeros(0, np.uint8) if allowed is None else allowed.view(np.uint8)
        table, factoring = self.items, self.factoring
        grams = (
            table.grams if table.group_count > 1 else np.zeros((0, self.users.shape[1] ** 2), "f4")
        )
        return table.ranker.top(
            users,
            self.users,
            seen.starts,
            seen.columns,
            mask,
            exclude_seen,
            self.mixes,
            self.power,
            table.factors,
            grams,
            factoring.confidence,
            factoring.ridge,
            _FOCUS_STEPS,
            k,
            threads,
        )

    def renumbered(self, index: Index, users: Codes, items: Codes | None) -> Self:
        """With the users, and the items, at these old codes. -1 adds one that is not known yet."""
        table = self.items
        if items is not None:
            starts, places = runs(table.neighbours.starts, items)
            moved = np.flatnonzero(items >= 0).astype(np.int32)[table.neighbours.items[places]]
            near = replace(
                table.neighbours,
                starts=starts,
                items=moved,
                weights=table.neighbours.weights[places],
            )
            factors, popularity = lookup(table.factors, items), lookup(table.popularity, items)
            table = Items(factors, *item_groups(index), popularity, near)
        return replace(self, users=lookup(self.users, users), items=table)

    def with_users(self, changed: Codes, seen: Sparse, threads: int) -> Self:
        """With these users' factors solved again."""
        items, rows, users = self.items, seen.rows(changed), self.users.copy()
        groups = groups_of(rows, items.groups, items.group_count)
        users[changed] = self.factoring.solved(rows, groups, items.grams, items.factors, threads)
        return replace(self, users=users)

    def with_items(self, changed: Codes, seen: Seen) -> Self:
        """With these items' factors and popularity worked out again."""
        factors, popularity = self.items.factors.copy(), self.items.popularity.copy()
        rows, groups = seen.by_item.rows(changed), seen.item_groups.rows(changed)
        grams = group_grams(self.users, seen.group_users, seen.threads)
        factors[changed] = self.factoring.solved(rows, groups, grams, self.users, seen.threads)
        popularity[changed] = self.factoring.popularity(seen)[changed]
        return replace(self, items=replace(self.items, factors=factors, popularity=popularity))

    def check_shapes(self, sizes: Sizes) -> None:
        items, near, rank = self.items, self.items.neighbours, padded(self.users.shape[1])
        groups, group_count = item_groups(sizes.index)
        require(rank <= MAX_FACTORS, "exposure has too many factors")
        require(items.group_count == group_count, "exposure has the wrong number of groups")
        require(
            np.array_equal(items.groups, groups), "exposure's groups are not the items' domains"
        )
        shaped(self, users=(sizes.users, rank))
        shaped(items, factors=(sizes.items, rank), popularity=sizes.items)
        compressed(near.starts, sizes.items, near.items, sizes.items)
        shaped(near, weights=len(near.items))
        shaped(self, mixes=(group_count, MIX_SIZE))
        within(self, mixes=NOT_NEGATIVE, power=(0, 10))
