"""User neighbours: by correlation in PCC, and among ratings filled from clusters in CBS and CBT."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, Offsets, group_means, lookup, owners
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.errors import SettingError
from xdcf.models.base import Model
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training
from xdcf.storage.shapes import NOT_NEGATIVE, ByItem, ByUser, Sizes, UserArrays, sorted_rows

_MAX_CLUSTERS: Final = 256
_MAX_NEIGHBOURS: Final = 1000


@dataclass(frozen=True)
class RatingResiduals:
    """How far each training rating lies from what was expected of it."""

    starts: Offsets
    item: Annotated[Codes, "ratings"]
    values: Annotated[Floats, "ratings"]
    item_counts: ByItem[Codes]  # how many ratings each item has

    @classmethod
    def of(cls, train: Training, values: Floats) -> Self:
        return cls(train.rows.starts, train.rows.item, values, train.counts()[1].astype(np.int32))

    @property
    def by_user(self) -> Sparse:
        return Sparse(self.starts, self.item, len(self.item_counts), self.values)

    @cached_property
    def by_item(self) -> Sparse:
        return self.by_user.transposed(1)

    def keep_users(self, users: Codes) -> Self:
        starts, item, values = self.by_user.rows(users).arrays
        counts = np.bincount(item, minlength=len(self.item_counts)).astype(np.int32)
        return type(self)(starts, item, values, counts)

    def check_shapes(self, sizes: Sizes) -> None:
        sorted_rows(self.starts, sizes.users, self.item, sizes.items)


@dataclass(frozen=True)
class Centring(UserArrays):
    """Each user's mean, and the plain offsets that answer where no neighbour does."""

    user_means: ByUser[Floats]  # above the domain's
    fallback: ShrunkOffsets

    @classmethod
    def fit(cls, train: Training, shrink: float, threads: int) -> tuple[Self, RatingResiduals]:
        rows, user = train.rows, owners(train.rows.starts)
        fallback = ShrunkOffsets.fit(train, threads, rounds=4)
        values = rows.stars - fallback.domain[rows.domain]
        means = group_means(user, values, train.user_count, shrink)
        return cls(means, fallback), RatingResiduals.of(train, values - means[user])

    def score(self, pairs: Pairs, deviations: Floats) -> Floats:
        means = self.fallback.domain[pairs.domain] + lookup(self.user_means, pairs.user)
        return np.where(np.isnan(deviations), self.fallback.score(pairs), means + deviations)


@dataclass(frozen=True)
class PearsonNeighbours(UserArrays):
    """Finds a user's neighbours when asked, so that nothing of size users × users is kept."""

    deviations: RatingResiduals
    count: Annotated[int, (1, np.inf)]
    overlap: Annotated[float, NOT_NEGATIVE]
    damping: Annotated[float, NOT_NEGATIVE] = 0

    def means(self, pairs: Pairs, threads: int) -> Floats:
        """The neighbours' mean deviation for each pair, or NaN where there is no neighbour."""
        by_user, by_item = self.deviations.by_user.arrays, self.deviations.by_item.arrays
        known = np.flatnonzero((pairs.user >= 0) & (pairs.item >= 0))
        user, item = pairs.user[known], pairs.item[known]
        starts, order = _core.sort_pairs(user, item, len(self.deviations.by_user), threads)
        means = np.full(len(pairs.user), np.nan, np.float32)
        asked, weighting = (by_user, by_item, starts, item[order]), (self.overlap, self.damping)
        means[known[order]] = _core.pearson_means(*asked, self.count, *weighting, threads)
        return means


@dataclass(frozen=True, eq=False)
class LearnedPCC(UserArrays, Predictor):
    centring: Centring
    neighbours: PearsonNeighbours

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self.centring.score(pairs, self.neighbours.means(pairs, threads))


@dataclass(kw_only=True, eq=False, repr=False)
class PCC(RatingModel[LearnedPCC]):
    """r̂ = r̄_u + Σ_v s_uv (r_vi − r̄_v) / Σ_v s_uv (Resnick et al., 1994).

    The sum is over the item's raters with the highest positive s_uv.

    Settings:
        neighbours: The most raters in the sum.
        overlap: s_uv is Pearson's r over the n items that both users rated, times
            n / (n + ``overlap``).
        shrink: A user's mean is drawn toward the domain's by so many ratings.
    """

    neighbours: int = setting(40, int, low=1, high=1_000_000, search=(10, 300))
    overlap: float = setting(0.0, search=(0, 100))
    shrink: float = setting(2.0, search=(0, 10))

    def _fit(self, train: Training) -> LearnedPCC:
        centring, deviations = Centring.fit(train, self.shrink, self._threads)
        return LearnedPCC(centring, PearsonNeighbours(deviations, self.neighbours, self.overlap))


@dataclass(frozen=True)
class SmoothedMatrix(UserArrays):
    """Residuals, with ``fill[group[item], cluster[user]]`` in each gap at weight ``smoothing``."""

    deviations: RatingResiduals
    cluster: Annotated[Codes, "users", (0, "clusters")]
    group: Annotated[Codes, "items", (0, "groups")]
    fill: Annotated[Floats, "groups", "clusters"]
    smoothing: Annotated[float, (0, 1)]

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.deviations.by_user.arrays, self.cluster, self.group, self.fill, self.smoothing

    def neighbours(self, count: int, share: float, threads: int) -> tuple[Codes, Floats]:
        """Each user's nearest, from the clusters that hold this share of all, and how similar."""
        by_item = self.deviations.by_item.arrays
        return _core.smoothed_neighbours(self.arrays, by_item, count, share, threads)


@dataclass(frozen=True, eq=False)
class LearnedCBS(UserArrays, Predictor):
    centring: Centring
    matrix: SmoothedMatrix
    neighbours: Annotated[Codes, "users", "neighbours", (-1, "users")]
    similarities: Annotated[Floats, "users", "neighbours"]

    def score(self, pairs: Pairs, threads: int) -> Floats:
        rated = lookup(self.matrix.deviations.item_counts, pairs.item) > 0
        known = np.flatnonzero((pairs.user >= 0) & rated)
        user, item = pairs.user[known], pairs.item[known]
        means = np.full(len(pairs.user), np.nan, np.float32)
        nearest = self.neighbours, self.similarities
        means[known] = _core.smoothed_means(self.matrix.arrays, *nearest, user, item, threads)
        return self.centring.score(pairs, means)

    def keep_users(self, users: Codes) -> Self:
        kept, new_codes = super().keep_users(users), np.full(len(self.neighbours), -1, np.int32)
        new_codes[users] = np.arange(len(users))
        neighbours = lookup(new_codes, kept.neighbours, -1)
        similarities = np.where(neighbours < 0, np.float32(0), kept.similarities)
        # The core stops at a row's first -1, so the neighbours who are gone move to its end.
        order = np.arange(len(users))[:, None], (neighbours < 0).argsort(axis=1, kind="stable")
        return replace(kept, neighbours=neighbours[order], similarities=similarities[order])


@dataclass(frozen=True, eq=False)
class LearnedCBT(LearnedCBS):
    codebook: Annotated[Floats, "groups", "clusters"]  # stars, by item cluster and user cluster


@dataclass(kw_only=True, eq=False, repr=False)
class CBS(RatingModel[LearnedCBS]):
    """r̂ = r̄_u + Σ_v s_uv w_vi (r_vi − r̄_v) / Σ_v s_uv w_vi (Xue et al., 2005).

    k-means groups the users by correlation. A missing r_vi − r̄_v is the mean deviation of item i
    in v's cluster.

    Settings:
        clusters, rounds: The number of clusters, and the most rounds of k-means.
        neighbours: The number of users in the sum.
        smoothing: The weight w of a filled rating. A real one weighs 1 − ``smoothing``.
        preselect: Neighbours come from the nearest clusters that hold this share of all users.
        shrink: So many ratings draw each user's mean toward the domain's, and each cluster's
            toward the item's.
    """

    clusters: int = setting(20, int, low=1, high=_MAX_CLUSTERS, search=(2, 50))
    neighbours: int = setting(20, int, low=1, high=_MAX_NEIGHBOURS, search=(10, 200))
    smoothing: float = setting(0.35, high=1, search=(0.05, 0.8))
    preselect: float = setting(0.3, high=1, search=(0.2, 1))
    shrink: float = setting(2.0, search=(0, 10))
    rounds: int = setting(10, int, high=1000)

    def _memory_needed(self, train: Training) -> int:
        return 8 * self.neighbours * train.user_count + 32 * self.clusters * train.item_count

    def _fit(self, train: Training) -> LearnedCBS:
        threads, count = self._threads, self.clusters
        centring, deviations = Centring.fit(train, self.shrink, threads)
        user, first_cell = owners(deviations.starts), deviations.item.astype(np.int64) * count
        overall = group_means(deviations.item, deviations.values, train.item_count, self.shrink)
        rest = deviations.values - overall[deviations.item]

        def centres(cluster: Codes) -> Floats:
            cells, size = first_cell + cluster[user], train.item_count * count
            return overall[:, None] + group_means(cells, rest, size, self.shrink).reshape(-1, count)

        rng = np.random.default_rng(self.seed)
        cluster = (rng.permutation(train.user_count) % count).astype(np.int32)
        for _ in range(self.rounds):
            before = cluster
            cluster = _core.nearest_centres(deviations.by_user.arrays, centres(cluster), threads)
            if np.array_equal(before, cluster):
                break
        items = np.arange(train.item_count, dtype=np.int32)
        matrix = SmoothedMatrix(deviations, cluster, items, centres(cluster), self.smoothing)
        neighbours = matrix.neighbours(self.neighbours, self.preselect, threads)
        return LearnedCBS(centring, matrix, *neighbours)


@dataclass(kw_only=True, eq=False, repr=False)
class CBT(RatingModel[LearnedCBT]):
    """Fill the target's gaps with U·B·Vᵀ, then ask the user's neighbours (Li et al., 2009).

    The codebook B holds the mean rating between each user cluster and each item cluster of
    ``source``, which need share nothing with the target. U and V put each target user and item in
    the cluster that fits its ratings best. Neighbours are then found and weighed as in ``CBS``.

    Settings:
        source: Anything that ``read`` takes. Without one, B comes from the target itself.
        codebook: ``"random"`` draws B uniformly over the scale, as a control.
        clusters, rounds: The number of clusters on each side, and the rounds that find them.
        neighbours, smoothing, shrink: As in ``CBS``.
    """

    source: Any = None
    codebook: str = setting("learn", choices=("learn", "random"))
    clusters: int = setting(50, int, low=1, high=_MAX_CLUSTERS, search=(4, 80))
    neighbours: int = setting(20, int, low=1, high=_MAX_NEIGHBOURS, search=(10, 200))
    smoothing: float = setting(0.5, high=1, search=(0.05, 0.8))
    shrink: float = setting(2.0, search=(0, 10))
    rounds: int = setting(10, int, low=1, high=1000)

    def _memory_needed(self, train: Training) -> int:
        return 8 * self.neighbours * train.user_count + 32 * len(train)

    def _fit(self, train: Training) -> LearnedCBT:
        rng = np.random.default_rng(self.seed)
        if isinstance(self.source, Model):
            raise SettingError("CBT's source must be ratings, not a model.")
        if self.codebook == "random":
            codebook = rng.uniform(LOWEST_STARS, HIGHEST_STARS, (self.clusters, self.clusters))
            return self._expand(train, codebook.astype(np.float32))
        source = train if self.source is None else Training.of(read(self.source), self._threads)
        return self._expand(train, self._co_cluster(source, rng))

    def _refit(self, train: Training, learned: LearnedCBT) -> LearnedCBT:
        return self._fit(train) if self.source is None else self._expand(train, learned.codebook)

    def _co_cluster(self, source: Training, rng: np.random.Generator) -> Floats:
        """Two-way k-means on the observed ratings. Returns the mean of each block."""
        by_user, by_item = source.matrix().arrays, source.matrix().transposed(self._threads).arrays
        rows, count = source.rows, self.clusters
        mean, user = rows.stars.mean(), owners(rows.starts)

        def means(cluster: Codes, group: Codes) -> Floats:
            blocks = group[rows.item] * count + cluster[user]
            return mean + group_means(blocks, rows.stars - mean, count**2, 1).reshape(count, -1)

        cluster = (rng.permutation(source.user_count) % count).astype(np.int32)
        group = (rng.permutation(source.item_count) % count).astype(np.int32)
        for _ in range(self.rounds):
            cluster = _core.nearest_codes(by_user, group, means(cluster, group), self._threads)
            group = _core.nearest_codes(by_item, cluster, means(cluster, group).T, self._threads)
        return means(cluster, group)

    def _expand(self, train: Training, codebook: Floats) -> LearnedCBT:
        threads = self._threads
        by_user, by_item = train.matrix().arrays, train.matrix().transposed(threads).arrays
        # Items start in the cluster whose mean rating is nearest their own.
        everyone = np.zeros(train.user_count, np.int32)
        group = _core.nearest_codes(by_item, everyone, codebook.mean(axis=1)[None], threads)
        for _ in range(self.rounds):
            cluster = _core.nearest_codes(by_user, group, codebook, threads)
            group = _core.nearest_codes(by_item, cluster, codebook.T, threads)

        centring, deviations = Centring.fit(train, self.shrink, threads)
        popularity = np.bincount(group, deviations.item_counts, len(codebook))
        fill = (codebook - np.average(codebook, 0, popularity)).astype(np.float32)
        matrix = SmoothedMatrix(deviations, cluster, group, fill, self.smoothing)
        neighbours = matrix.neighbours(self.neighbours, 1, threads)
        return LearnedCBT(centring, matrix, *neighbours, codebook)
