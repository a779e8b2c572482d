"""What a chain starts from: plain offsets, the tastes that show in what they leave, and priors."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from xdcf.arrays import Doubles, Floats, Levels, counts_of
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.design import embed_users_and_items
from xdcf.models.bayes.plan import Plan
from xdcf.models.bayes.priors import Habits, Priors, Spreads
from xdcf.models.bayes.singular_vectors import singular_vectors
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.training import Training, are_large

_ROUNDS: Final = 6  # of the offsets, which have then settled on all but the cleanest data
_ITERATIONS: Final = 8  # which find a taste of twice the faintest strength
_HELD_EVERY: Final = 10  # one residual in so many is held out, to test the singular vectors
_MOST_HELD: Final = 50_000
_SIGNIFICANT: Final = 3  # standard errors
_OUTLIER: Final = 2.5  # standard deviations, at which residuals are clipped
_BEYOND_FAINTEST: Final = 1.5  # a taste that shows at all is about so much stronger than that
_THIN: Final = 0.4  # over a row's count, the faintest taste that simulations show in it
# By the faintest taste that would show, the share of the noise that is taken for unseen taste. It
# is negative where the spare factors claim more doubt than the data leave. Chosen so that 90%
# intervals cover in simulations whose tastes are 28% of the residual variance.
_HIDDEN_TASTE: Final = ((0.011, 0.03, 0.065), (-0.05, 0.07, 0.19))


@dataclass(frozen=True)
class Start:
    plan: Plan
    users: Floats  # each row's first bias and factors, in units of the noise
    items: Floats
    embeddings: tuple[Floats, Floats]  # of who rated what
    histograms: Doubles  # the number of ratings by domain and level
    priors: Priors
    hidden_taste: float  # see ``Posterior``
    plain_error: float  # the offsets' mean squared error; infinite if tastes show in it

    @classmethod
    def of(
        cls,
        train: Training,
        levels: Levels,
        plan: Plan,
        habits: Habits | None,
        seed: int,
        threads: int,
    ) -> Self:
        rows, rng, counts = train.rows, np.random.default_rng(seed), train.index.level_counts
        cells = counts_of(rows.domain * np.int16(counts.max()) + levels, len(counts) * counts.max())
        histograms = cells.reshape(len(counts), -1).astype(np.float64)
        embeddings = embed_users_and_items(
            train, are_large(histograms.sum(axis=1)), plan.singular_vectors, seed, threads
        )
        offsets = ShrunkOffsets.fit(train, threads, rounds=_ROUNDS)
        residuals, faintest = rows.residuals(offsets.score), _faintest_taste(train)
        tastes, sizes = _clear_tastes(train, residuals, plan.factors, seed, threads)
        sizes += _BEYOND_FAINTEST * faintest
        hidden = float(np.interp(faintest, *_HIDDEN_TASTE))
        error = np.inf if len(sizes) else max(float(np.square(residuals).mean()), 1e-12)
        spreads = Spreads.of(
            offsets.user_shrink**-0.5, offsets.item_shrink**-0.5, plan.factors, sizes
        )
        noise, first = max(float(rows.stars.std()), 0.01) / spreads.latent, []
        for biases, clear in zip((offsets.user, offsets.item), tastes, strict=True):
            drawn = 0.3 * rng.standard_normal((len(biases), plan.factors), np.float32)
            drawn[:, : len(sizes)] = clear
            first.append(np.column_stack([biases / noise, drawn * spreads.factors]))
        priors = Priors.usual(counts, histograms, spreads)
        if habits is not None:
            priors = priors.informed_by(habits, histograms)
        return cls(plan, first[0], first[1], embeddings, histograms, priors, hidden, error)


def _faintest_taste(train: Training) -> float:
    """The share of the variance at which one factor starts to show, for a typical rating."""
    users, items = (
        np.exp(counts @ np.log(np.maximum(counts, 1)) / len(train))
        for counts in (np.diff(train.rows.starts), counts_of(train.rows.item, train.item_count))
    )
    # The threshold of spectral detection; but few ratings a row hide a taste even above it.
    return float(max((users * items) ** -0.5, _THIN / min(users, items)))


def _clear_tastes(
    train: Training, residuals: Floats, factors: int, seed: int, threads: int
) -> tuple[list[Floats], Doubles]:
    """The residuals' singular vectors that also predict held-out ones, and each one's variance.

    From a random start, the chain takes hundreds of sweeps to find tastes in thin data.
    """
    rows = train.rows
    residuals = (residuals / max(residuals.std(), 1e-6)).clip(-_OUTLIER, _OUTLIER)
    held = np.random.default_rng(seed).choice(
        len(rows), min(len(rows) // _HELD_EVERY, _MOST_HELD), False
    )
    shown = residuals.copy()
    shown[held] = 0
    matrix = Sparse(rows.starts, rows.item, train.item_count, shown)
    rank = 8 if factors < 8 else 16
    found = singular_vectors(
        matrix, matrix.transposed(threads), rank, 0.25, seed, threads, _ITERATIONS
    )
    users, items = found[0][rows.starts.searchsorted(held, "right") - 1], found[1][rows.item[held]]
    products = users * items * residuals[held, None]
    scores = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-30)
    clear = np.argsort(-scores)[: min(np.count_nonzero(scores > _SIGNIFICANT), factors)]
    counts = np.diff(rows.starts), counts_of(rows.item, train.item_count)
    tastes = [each[:, clear] for each in found]
    tastes = [
        x / np.sqrt(n @ np.square(x) / len(rows)) for x, n in zip(tastes, counts, strict=True)
    ]
    return tastes, scores[clear] ** 2 / max(len(held), 1)
