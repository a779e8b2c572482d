"""The state of the Markov chain, in the shapes that ``bayes.hpp`` describes.

A row is a user or an item. Its traits are its bias, factors and log precision, and a user's styles.
A slot is a row in one of its domains, where its bias has a deviation.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, aligned_zeros, owners
from xdcf.data.scale import MAX_LEVELS
from xdcf.data.sparse import Sparse
from xdcf.storage.shapes import NOT_NEGATIVE, ByDomain, Sizes, require, within


@dataclass(frozen=True)
class DomainTerms:
    """Each domain's cut-points, and how it weighs the terms of z."""

    level_counts: Codes
    style_starts: ByDomain[Codes]
    gaps: Annotated[Floats, "domains", "levels", NOT_NEGATIVE]  # between the cut-points
    anchors: Annotated[Floats, "domains", "levels"]  # weights, under which the cut-points average 0
    locations: ByDomain[Floats]
    user_loadings: ByDomain[Floats]
    item_loadings: ByDomain[Floats]
    factor_scales: ByDomain[Floats]

    @property
    def styles(self) -> int:
        return int((self.style_starts + self.level_counts - 2).max())

    def style_owners(self) -> Array:
        """For each block of styles, in their order, the first domain that uses it."""
        # A scale of two levels has an empty block, which starts where the next one does.
        keys = self.style_starts * (MAX_LEVELS + 1) + self.level_counts
        return np.unique(keys, return_index=True)[1]

    def coefficients(self) -> Floats:
        """By domain: the location, the two loadings and the factor scale."""
        terms = (self.locations, self.user_loadings, self.item_loadings, self.factor_scales)
        return np.stack(terms, axis=1)

    def with_coefficients(self, coefficients: Array) -> Self:
        location, user, item, scale = np.ascontiguousarray(coefficients.T, np.float32)
        moved = replace(self, locations=location, factor_scales=scale)
        return replace(moved, user_loadings=user, item_loadings=item)

    def log_gaps(self) -> Doubles:
        """Zero past the end of a scale."""
        return np.log(self.gaps, where=self.gaps > 0, out=np.zeros(self.gaps.shape))

    def with_log_gaps(self, log_gaps: Doubles) -> Self:
        return replace(self, gaps=(np.exp(log_gaps) * (self.gaps > 0)).astype(np.float32))

    def loadings(self, of_users: bool) -> Floats:
        return self.user_loadings if of_users else self.item_loadings

    def check_shapes(self, sizes: Sizes) -> None:
        require(np.array_equal(self.level_counts, sizes.level_counts), "the levels are miscounted")
        within(self, style_starts=(0, sizes.domains * MAX_LEVELS))


class Slots:
    """Each row's domains, as compressed rows, with its number of ratings in each."""

    def __init__(
        self, observations: _core.Observations, of_users: bool, domain_count: int, threads: int
    ) -> None:
        self.observations, self.of_users, self.threads = observations, of_users, threads
        self.starts, self.domains, ratings = observations.slots(of_users)
        self.counts, self.rows = np.diff(ratings).astype(np.float32), owners(self.starts)
        self.domain_counts = np.maximum(np.bincount(self.domains, self.counts, domain_count), 1)

    def matrix(self, values: Floats | None = None) -> Sparse:
        return Sparse(self.starts, self.domains.astype(np.int32), len(self.domain_counts), values)

    def sum_profiles(self, partners: Floats) -> tuple[Floats, Doubles]:
        return self.observations.sum_profiles(self.of_users, partners, self.threads)

    def sum_by_row(self, values: Array) -> Array:
        return np.bincount(self.rows, values, len(self.starts) - 1)

    def mean_by_domain(self, values: Array) -> Doubles:
        """The mean over each domain's ratings, in which a slot counts once for each of its own."""
        totals = np.bincount(self.domains, self.counts * values, len(self.domain_counts))
        return totals / self.domain_counts


@dataclass
class RowState:
    traits: Floats
    deviations: Floats
    deviation_means: Floats
    prior_means: Floats
    prior_precision: Floats
    deviation_precisions: Floats
    prior_of_row: Array | None = None


@dataclass
class Chain:
    observations: _core.Observations
    domains: DomainTerms
    users: RowState
    items: RowState

    def state(self, of_users: bool) -> RowState:
        return self.users if of_users else self.items


@dataclass
class Sweep:
    factors: int
    styles: int
    seed: int
    style_period: int = 2
    number: int = 0
    warming: bool = False
    relaxation: float = -0.5  # over-relaxed draws make the running means settle sooner
    same_streams: bool = False


class Tally:
    """The sums of the rows' conditional means and variances, which the core adds to each sweep."""

    def __init__(self, state: RowState) -> None:
        rows, width = state.traits.shape
        self.traits, self.row_spreads = aligned_zeros(rows, width), np.zeros(rows, np.float32)
        self.deviations = np.zeros_like(state.deviations)
        self.slot_spreads = np.zeros_like(state.deviations)
        self.other_means, self.other_variances = np.zeros((2, width), np.float32)
        self.count = 0

    def mean(self, sums: Floats) -> Floats:
        return sums / np.float32(self.count)


class RunningMeans:
    """The mean of each named value that has been added."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Array, int]] = {}

    def add(self, **values: Array) -> None:
        for name, value in values.items():
            total, count = self._sums.get(name, (0, 0))
            self._sums[name] = total + value, count + 1

    def __getitem__(self, name: str) -> Array:
        total, count = self._sums[name]
        return total / count
