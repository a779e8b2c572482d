"""What a chain starts from: its sizes, plain offsets, factors of their residuals, and priors."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Floats, Mask, counts_of, padded
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.bins import Bins
from xdcf.models.bayes.design import PROFILE_GROUP
from xdcf.models.bayes.priors import PRODUCT_SPREAD, Priors, RatingHabits, latent_spread
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.training import Training, are_large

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
        large = are_large(self.histograms.sum(axis=1))
        self.embeddings = _embed_who_rated_what(train, large, plan.singular_vectors, seed, threads)

        offsets = ShrunkOffsets.fit(train, threads, rounds=_ROUNDS)
        residuals, limit = rows.residuals(offsets.score), _detection_limit(train)
        found, strengths = _significant_factors(train, residuals, plan.factors, seed, threads)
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


def _embed_who_rated_what(
    train: Training, large: Mask, rank: int, seed: int, threads: int
) -> list[Floats]:
    """Each large domain gets its own singular vectors, so that another cannot crowd them out."""
    rows = train.rows
    whole = Sparse(rows.starts, rows.item, train.item_count)
    parts = [whole]
    if large.sum() > 1:
        parts = [whole.take(rows.domain == domain) for domain in np.flatnonzero(large)]
        if (rest := ~large[rows.domain]).any():
            parts.append(whole.take(rest))
    rank = max(min(rank, 2 * rank // len(parts)) // PROFILE_GROUP, 1) * PROFILE_GROUP
    found = [singular_vectors(part, rank, _DAMPING, seed, threads) for part in parts]
    return [np.hstack(side) for side in zip(*found, strict=True)]


def _detection_limit(train: Training) -> float:
    """The share of the variance at which one factor starts to show, for a typical rating."""
    users, items = (np.exp(n @ np.log(np.maximum(n, 1)) / len(train)) for n in train.counts())
    # The threshold of spectral detection; but few ratings a row hide a factor even above it.
    return float(max((users * items) ** -0.5, _THIN / min(users, items)))


def _significant_factors(
    train: Training, residuals: Floats, factors: int, seed: int, threads: int
) -> tuple[list[Array], Array]:
    """The residuals' singular vectors that also predict held-out ones, and each one's variance.

    From a random start, the chain takes hundreds of sweeps to find them in thin data.
    """
    rows, rng = train.rows, np.random.default_rng(seed)
    residuals = (residuals / max(residuals.std(), 1e-6)).clip(-_OUTLIER, _OUTLIER)
    held = rng.choice(len(rows), min(len(rows) // _HELD_EVERY, _MOST_HELD), replace=False)
    targets = residuals[held, None]
    residuals[held] = 0
    matrix = Sparse(rows.starts, rows.item, train.item_count, residuals)
    rank = 8 if factors < 8 else 16
    users, items = singular_vectors(matrix, rank, _DAMPING, seed, threads, _ITERATIONS)
    products = users[rows.starts.searchsorted(held, "right") - 1] * items[rows.item[held]] * targets
    z_scores = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-30)
    best = np.argsort(-z_scores)[: min(np.count_nonzero(z_scores > _SIGNIFICANT), factors)]
    standardised = [
        vectors / np.sqrt(counts @ np.square(vectors) / len(rows))
        for vectors, counts in zip((users[:, best], items[:, best]), train.counts(), strict=True)
    ]
    return standardised, z_scores[best] ** 2 / max(len(held), 1)
