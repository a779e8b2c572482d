"""What a chain starts from: its sizes, levels, offsets, factors of their residuals, and priors.

Where the full model has too little to go on, its predictions are shrunk back toward the offsets.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Annotated, Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Floats, Levels, Mask, counts_of, padded
from xdcf.data.index import Pairs
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS, STAR_SPAN
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.design import PROFILE_GROUP
from xdcf.models.bayes.priors import PRODUCT_SPREAD, Priors, RatingHabits, latent_spread
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.training import Training, are_large

# The outer bins start this many standard deviations out, so each holds 1 rating in 200.
_REACH: Final = 2.6
_FEWEST_OUTSIDE: Final = 3  # ratings in an outer bin, where ratings are few
# With fewer ratings than this, the posterior is wide and sweeps cost little.
_FEW_RATINGS, _SWEEPS_FOR_FEW = 5000, 200
_ROUNDS: Final = 6  # of the offsets, which have then settled on all but the cleanest data
_DAMPING: Final = 0.25  # the power of their counts by which busy users and items are scaled down
_ITERATIONS: Final = 8  # which find a factor of twice the detection limit
_HELD_EVERY, _MOST_HELD = 10, 50_000  # residuals are held out to test the singular vectors
_SIGNIFICANT: Final = 3  # standard errors
_OUTLIER: Final = 2.5  # standard deviations, at which residuals are clipped
_ABOVE_LIMIT: Final = 1.5  # a factor that shows at all is about so many times the detection limit
_THIN: Final = 0.4  # over a row's count, the weakest factor that simulations show in it
# By the detection limit, the share of the noise that is taken for undetected factors. It is
# negative where spare factors claim more uncertainty than the data leave. Chosen so that 90%
# intervals cover in simulations whose factors are 28% of the residual variance.
_HIDDEN_TASTE: Final = ((0.011, 0.03, 0.065), (-0.05, 0.07, 0.19))
# Shrinkage, chosen on simulated data without latent factors, where the offsets are the right model.
_MOST_WEIGHT, _LEAST_WEIGHT = 0.9, 0.05  # a smaller weight is not worth its cost
_SCARCE: Final = 350  # ratings, which get half of the most weight
_COARSE: Final = 0.1  # likewise, bins that hide this share of the offsets' squared error
_MOST_MOVED: Final = 0.99  # of a level's probability at one step, so that it stays possible


@dataclass(frozen=True)
class Bins:
    """By domain, in stars: where each level ends, and the mean of its ratings.

    Equal bins would put nearly all of a long-tailed scale into the first, whose centre is not its
    mean. These are equal on the normal curve, which is how the model sees them.
    """

    edges: Annotated[Floats, "domains", "levels - 1"]
    values: Annotated[Floats, "domains", "levels"]

    @classmethod
    def fit(cls, train: Training) -> Self | None:
        """None if no scale is continuous."""
        scales, rows, normal = train.index.scales, train.rows, NormalDist()
        continuous = [domain for domain, scale in enumerate(scales) if scale.step is None]
        values = level_stars(train.index.level_counts)
        bins = cls((values[:, 1:] + values[:, :-1]) / 2, values)
        for domain in continuous:
            stars, count = rows.stars[rows.domain == domain], scales[domain].level_count
            if len(stars) <= 2 * _FEWEST_OUTSIDE:
                continue
            reach = min(_REACH, -normal.inv_cdf(_FEWEST_OUTSIDE / len(stars)))
            shares = [normal.cdf(z) for z in np.linspace(-reach, reach, count - 1)]
            edges = bins.edges[domain, : count - 1] = np.quantile(stars, shares).astype(np.float32)
            levels = edges.searchsorted(stars)
            sizes = np.bincount(levels, minlength=count)
            means = np.bincount(levels, stars, count) / np.maximum(sizes, 1)
            means = np.where(sizes > 0, means, np.append(edges, edges[-1]))
            bins.values[domain] = np.pad(means, (0, values.shape[1] - count), "edge")
        return bins if continuous else None

    def levels(self, stars: Floats, domain: Domains) -> Levels:
        levels = np.zeros(len(stars), np.uint8)
        for edges in self.edges.T:
            levels += np.minimum(stars, HIGHEST_STARS) > edges[domain]
        return levels


def level_stars(level_counts: Codes) -> Floats:
    """By domain, each level's stars. The last is repeated to the length of the longest scale."""
    places = np.arange(level_counts.max()) / (level_counts[:, None] - 1)
    return (LOWEST_STARS + STAR_SPAN * np.minimum(places, 1)).astype(np.float32)


def level_shares(stars: Floats, level_counts: Array, width: int) -> Floats:
    """Each rating as probabilities of its scale's two nearest levels, whose mean it is."""
    places = (stars - LOWEST_STARS).clip(0, STAR_SPAN) / STAR_SPAN * (level_counts - 1)
    return np.maximum(1 - np.abs(places[..., None] - np.arange(width)), 0).astype(np.float32)


@dataclass(frozen=True)
class ChainPlan:
    factors: int  # each usual number fills whole vectors together with the bias and the noise
    singular_vectors: int  # of who rated what, which the priors regress on
    sweeps: int
    sweeps_for_domains: int  # several are slow to share out the factors
    style_period: int  # sweeps from one move of the styles to the next

    @staticmethod
    def of(train: Training, factors: int | None, sweeps: int | None) -> "ChainPlan":
        """The plan for these ratings, with any factors and sweeps that the caller has set."""
        density = len(train) / max(sum(map(np.count_nonzero, train.counts())), 1)
        plan = next(plan for limit, plan in _PLANS.items() if density < limit)
        usual = plan.sweeps_for_domains if train.domain_count > 1 else plan.sweeps
        usual = _SWEEPS_FOR_FEW if len(train) < _FEW_RATINGS else usual
        factors = plan.factors if factors is None else int(factors)
        return replace(plan, factors=factors, sweeps=sweeps or usual)


# Below so many ratings for each user and item. Chosen on the benchmarks' validation rows.
_PLANS: Final = {
    2.5: ChainPlan(6, 32, 80, 120, 4),
    4.5: ChainPlan(6, 32, 100, 150, 2),
    40: ChainPlan(14, 64, 130, 150, 1),
    np.inf: ChainPlan(30, 64, 100, 100, 1),
}


class ChainStart:
    """``traits`` and ``embeddings``, of who rated what, are the users' and then the items'."""

    def __init__(
        self, train: Training, plan: ChainPlan, habits: RatingHabits | None, seed: int, threads: int
    ) -> None:
        self.plan, self.seed, self.threads = plan, seed, threads
        rows, rng, counts = train.rows, np.random.default_rng(seed), train.index.level_counts
        self.bins = Bins.fit(train)
        self.levels = self.bins.levels(rows.stars, rows.domain) if self.bins else train.levels()
        width = np.int16(counts.max())
        cells = counts_of(rows.domain * width + self.levels, len(counts) * counts.max())
        self.histograms = cells.reshape(-1, width).astype(np.float64)  # by domain and level
        self.embeddings = self._embed_who_rated_what(train)

        offsets = ShrunkOffsets.fit(train, threads, rounds=_ROUNDS)
        residuals, limit = rows.residuals(offsets.score), _detection_limit(train)
        found, strengths = self._significant_factors(train, residuals)
        error = max(float(np.square(residuals).mean()), 1e-12)
        self.offsets_error = np.inf if len(strengths) else error  # infinite if factors show in it
        self.hidden_taste = float(np.interp(limit, *_HIDDEN_TASTE))
        # The variance of p·q along each factor, to which users and items contribute alike.
        variances = np.full(plan.factors, PRODUCT_SPREAD**2 / max(plan.factors, 1))
        known = slice(len(strengths))
        variances[known] = np.maximum(strengths + _ABOVE_LIMIT * limit, variances[known])
        bias_spreads = offsets.user_shrink**-0.5, offsets.item_shrink**-0.5

        noise = max(float(rows.stars.std()), 0.01) / latent_spread(*bias_spreads)
        self.traits: list[Floats] = []  # the first biases and factors, in units of the noise
        for biases, significant in zip((offsets.user, offsets.item), found, strict=True):
            factors = 0.3 * rng.standard_normal((len(biases), plan.factors), np.float32)
            factors[:, known] = significant
            self.traits.append(np.column_stack([biases / noise, factors * variances**0.25]))
        priors = Priors.usual(counts, self.histograms, *bias_spreads, variances**0.25)
        self.priors = priors if habits is None else priors.informed_by(habits, self.histograms)

    def _embed_who_rated_what(self, train: Training) -> list[Floats]:
        """Each large domain gets its own singular vectors, which no other can crowd out."""
        rows, large = train.rows, are_large(self.histograms.sum(axis=1))
        whole, rank = Sparse(rows.starts, rows.item, train.item_count), self.plan.singular_vectors
        parts = [whole]
        if large.sum() > 1:
            parts = [whole.take(rows.domain == domain) for domain in np.flatnonzero(large)]
            if (rest := ~large[rows.domain]).any():
                parts.append(whole.take(rest))
        rank = max(min(rank, 2 * rank // len(parts)) // PROFILE_GROUP, 1) * PROFILE_GROUP
        found = [singular_vectors(part, rank, _DAMPING, self.seed, self.threads) for part in parts]
        return [np.hstack(side) for side in zip(*found, strict=True)]

    def _significant_factors(self, train: Training, residuals: Floats) -> tuple[list[Array], Array]:
        """The residuals' singular vectors that also predict held-out ones, and their variances.

        From a random start, the chain takes hundreds of sweeps to find them in thin data.
        """
        rows, factors, seed = train.rows, self.plan.factors, self.seed
        residuals = (residuals / max(residuals.std(), 1e-6)).clip(-_OUTLIER, _OUTLIER)
        count = min(len(rows) // _HELD_EVERY, _MOST_HELD)
        held = np.random.default_rng(seed).choice(len(rows), count, replace=False)
        targets = residuals[held, None]
        residuals[held] = 0
        matrix = Sparse(rows.starts, rows.item, train.item_count, residuals)
        rank = 8 if factors < 8 else 16
        users, items = singular_vectors(matrix, rank, _DAMPING, seed, self.threads, _ITERATIONS)
        user = rows.starts.searchsorted(held, "right") - 1
        products = users[user] * items[rows.item[held]] * targets
        z_scores = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-30)
        best = np.argsort(-z_scores)[: min(np.count_nonzero(z_scores > _SIGNIFICANT), factors)]
        sides = zip((users[:, best], items[:, best]), train.counts(), strict=True)
        standardised = [x / np.sqrt(counts @ np.square(x) / len(rows)) for x, counts in sides]
        return standardised, z_scores[best] ** 2 / max(len(held), 1)


def singular_vectors(
    by_row: Sparse, rank: int, power: float, seed: int, threads: int, iterations: int = 2
) -> tuple[Floats, Floats]:
    """Embeddings of the rows and of the columns, by randomised subspace iteration.

    They are the leading singular vectors of the matrix with each entry divided by (its row's count
    × its column's count) ** power, and are themselves divided by their own count ** power.
    """
    by_column = by_row.transposed(threads)
    sizes = (np.maximum(each.counts(), 1) for each in (by_row, by_column))
    left, right = ((size**-power).astype(np.float32)[:, None] for size in sizes)
    rows = np.random.default_rng(seed).random((len(by_row), padded(rank)), np.float32) - 0.5
    for _ in range(iterations):
        columns = by_column.times(rows * left, threads)
        columns *= right * right
        rows = by_row.times(columns, threads)
        rows *= left
        rows = _core.product(rows, _whitening(rows, threads)[0], threads)
    rows *= left
    columns = by_column.times(rows, threads)
    columns *= right
    whitening, rotation = _whitening(columns, threads)
    columns = _core.product(columns, whitening, threads) * right
    return _core.product(rows, rotation, threads), columns


def _whitening(values: Floats, threads: int) -> tuple[Floats, Floats]:
    """What makes the columns orthonormal, strongest first, and its rotation alone."""
    strengths, rotation = np.linalg.eigh(_core.cross_product(values, values, threads))
    strengths, rotation = strengths[::-1], rotation[:, ::-1]
    real = strengths > 1e-7 * strengths[0]  # a small matrix has fewer directions than asked for
    whitening = rotation * real / np.sqrt(np.maximum(strengths, 1e-30))
    return whitening.astype(np.float32), (rotation * real).astype(np.float32)


def _detection_limit(train: Training) -> float:
    """The share of the variance at which one factor starts to show, for a typical rating."""
    users, items = (np.exp(n @ np.log(np.maximum(n, 1)) / len(train)) for n in train.counts())
    # The threshold of spectral detection; but few ratings a row hide a factor even above it.
    return float(max((users * items) ** -0.5, _THIN / min(users, items)))


@dataclass(frozen=True)
class OffsetShrinkage:
    """Predictions move ``weight`` of the way to those of the offsets.

    A few hundred ratings cannot pin down cut-points, styles and factors. And a continuous scale
    with little noise loses more to its bins than an ordinal model gains, unless it has factors.
    """

    offsets: ShrunkOffsets
    weight: Annotated[float, (0, 1)]
    levels: Annotated[Mask, "levels"]  # that probability may move to: an unused one stays rare

    @classmethod
    def fit(cls, train: Training, start: ChainStart) -> Self | None:
        rows, counts, bins, levels = train.rows, train.index.level_counts, start.bins, start.levels
        hidden = 0.0
        if bins is not None:
            inner = (levels > 0) & (levels < counts[rows.domain] - 1)
            within_bins = np.square(rows.stars - bins.values[rows.domain, levels]) @ inner
            hidden = float(within_bins / len(rows) / start.offsets_error)
        scarcity = 1 / (1 + (len(train) / _SCARCE) ** 2)
        weight = _MOST_WEIGHT * max(scarcity, hidden**2 / (hidden**2 + _COARSE**2))
        if weight < _LEAST_WEIGHT or train.user_features or train.item_features:
            return None
        used = counts_of(train.levels().astype(np.int32), int(counts.max())) > 0
        return cls(ShrunkOffsets.fit(train, start.threads), weight, used | (hidden > 0))

    def apply(self, probabilities: Floats, stars: Floats, pairs: Pairs, scores: Floats) -> None:
        """Pass probability to the next levels, in place, until the mean ``scores`` have moved."""
        moves = self.weight * (self.offsets.score(pairs).clip(LOWEST_STARS, HIGHEST_STARS) - scores)
        steps, used = np.diff(stars[:, self.levels], axis=1), probabilities[:, self.levels]
        left, rising = np.abs(moves), (moves > 0)[:, None]
        for _ in range(steps.shape[1]):
            movable = np.where(rising, used[:, :-1], used[:, 1:]) * (steps > 0)
            reach = (movable * steps).sum(axis=1)
            share = np.minimum(left / np.maximum(reach, 1e-9), _MOST_MOVED)
            flows = movable * np.where(rising, share[:, None], -share[:, None])
            used[:, :-1] -= flows
            used[:, 1:] += flows
            left = left - share * reach
            if left.max(initial=0) < 1e-5:
                break
        probabilities[:, self.levels] = used
