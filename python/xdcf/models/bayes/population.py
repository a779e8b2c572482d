"""The users, or the items: their place in the chain, their running means and learned priors.

In those priors, traits regress on features, with a full covariance.
"""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, aligned_zeros, padded, zero_padded
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.chain import DomainTerms, RowState, RunningMeans, Slots, Tally
from xdcf.models.bayes.design import DesignMatrix, without_reviews
from xdcf.models.bayes.priors import TraitPrior
from xdcf.models.bayes.start import ChainStart
from xdcf.models.training import Training

# A domain with this share of the ratings, and this many items of its own, has a prior of its own.
# It can then use factors that the others ignore. The smaller ones share the largest's.
_OWN_SHARE: Final = 0.2
_OWN_ROWS: Final = 30
# The mean of each ridge's prior: a group of features explains a fifth of the traits' variance.
_RIDGE: Final = 4.0


class Regression:
    """traits = features · coefficients + any terms' effects + N(0, covariance), for rated rows.

    A feature's coefficients are N(0, covariance / ridge), with one learned ridge for each group
    of features (Simm et al., 2017).
    """

    def __init__(
        self, features: Floats, groups: Codes, rated: Mask, prior: TraitPrior, threads: int
    ) -> None:
        self.features, self.groups, self.prior, self.threads = features, groups, prior, threads
        used = features if rated.all() else features[rated]
        self.row_count = len(used)
        self.gram = _core.cross_product(used, used, threads)[: len(groups), : len(groups)]
        strengths, directions = np.linalg.eigh(self.gram)
        self.gram_root = directions * np.sqrt(np.maximum(strengths, 0))
        self.ridges = np.full(groups.max() + 1, _RIDGE)
        self.covariance: Array = prior.covariance
        self.precision: Array = np.linalg.inv(prior.covariance)
        self.coefficients: Array = np.zeros((len(groups), len(prior.covariance)))
        self.terms: TermRegression | None = None
        # The traits' own mean and covariance, whatever explains them.
        self.mean, self.moments = np.zeros(len(prior.covariance)), prior.covariance
        self.kept = RunningMeans()

    def draw(self, traits: Floats, rng: np.random.Generator, relaxation: float = 0) -> None:
        """Draw the coefficients, then the covariance, then the ridges."""
        size, count = len(self.covariance), len(self.groups)
        squares = all_squares = _core.cross_product(traits, traits, self.threads)[:size, :size]
        if self.terms is not None:
            traits = traits - self.terms.effects
            squares = _core.cross_product(traits, traits, self.threads)[:size, :size]
        crossed = _core.cross_product(self.features, traits, self.threads)[:count, :size]
        self.mean = crossed[0] / self.row_count
        self.moments = all_squares / self.row_count - np.outer(self.mean, self.mean)

        # Noise added to the right-hand side gives a draw without another factorisation.
        ridges, root = self.ridges[self.groups], np.linalg.cholesky(self.covariance)
        precision, normals = self.gram + np.diag(ridges), rng.standard_normal((2, count, size))
        noise = (self.gram_root @ normals[0] + np.sqrt(ridges)[:, None] * normals[1]) @ root.T
        right = (1 - relaxation) * crossed + np.sqrt(1 - relaxation**2) * noise
        drawn = relaxation * self.coefficients + np.linalg.solve(precision, right)

        explained = drawn.T @ (crossed - precision @ drawn / 2)
        scatter = self.prior.weight * self.prior.covariance + squares - explained - explained.T
        root = _wishart_root(scatter, self.prior.weight + size + 1 + self.row_count + count, rng)
        self.coefficients, self.precision = drawn, root @ root.T
        self.covariance = np.linalg.inv(self.precision)

        shapes = 1 + size * np.bincount(self.groups) / 2
        rates = 1 / _RIDGE + np.bincount(self.groups, np.square(drawn @ root).sum(axis=1)) / 2
        self.ridges = rng.gamma(shapes, 1 / rates)

    def keep(self) -> None:
        """Add this draw to the running means."""
        covariance = self.covariance
        if self.terms is not None:
            covariance = covariance + self.terms.error_covariance
            self.kept.add(by_term=self.terms.means)
        self.kept.add(coefficients=self.coefficients, covariance=covariance)
        self.kept.add(mean=self.mean, moments=self.moments)

    def rotate(self, turn: Floats) -> None:
        turn = turn[: len(self.covariance), : len(self.covariance)]
        self.coefficients = self.coefficients @ turn
        self.covariance = turn.T @ self.covariance @ turn

    def prior_of_rows(self, width: int) -> tuple[Floats, Floats]:
        """Each row's prior mean, and the prior precision, padded to the traits' width."""
        coefficients = zero_padded(self.coefficients, self.features.shape[1], width)
        means = _core.product(self.features, coefficients, self.threads)
        if self.terms is not None:
            means += self.terms.effects
        return means, zero_padded(self.precision, width, width)


class TermRegression:
    """traits = terms · coefficients + the rest, with a coefficient for each term and trait.

    There are too many terms to solve for together, so each is drawn given the others. Each column
    of the catalogue learns how much it tells of the bias, and how much of the other traits.
    """

    def __init__(self, terms: Sparse, columns: Codes, size: int, threads: int) -> None:
        """``terms`` has empty rows where there is no rating. ``columns`` is by term."""
        self.terms, self.by_term = terms, terms.transposed(threads)
        self.columns, self.size, self.threads = columns, size, threads
        self.described = (terms.counts() > 0).astype(np.float32)
        self.squares = np.bincount(terms.columns, terms.arrays[2] ** 2, len(columns))
        # The prior variance of a coefficient, over that of a trait.
        self.variances = np.full((columns.max() + 1, 2), 1 / _RIDGE)
        self.coefficients = np.zeros((len(columns), padded(size)), np.float32)
        self.means = self.coefficients  # given all else, which are steadier than the draws
        self.effects = np.zeros((len(terms), padded(size)), np.float32)
        self.error_covariance = np.zeros((size, size))  # of a row's effect

    def draw(self, residuals: Floats, covariance: Doubles, rng: np.random.Generator) -> None:
        """``residuals`` are the traits less their prior means, and zero for unrated rows."""
        # Whitened traits are independent, and the first is still the bias.
        root, width = np.linalg.cholesky(covariance), padded(self.size)
        whiten = zero_padded(np.linalg.inv(root).T, width, width)
        restore = zero_padded(root.T, width, width)
        kinds = np.minimum(np.arange(width), 1)
        drawn = _core.product(self.coefficients, whiten, self.threads)
        ridges = np.ascontiguousarray(1 / self.variances[:, kinds], np.float32)
        whitened, seed = _core.product(residuals, whiten, self.threads), int(rng.integers(2**63))
        means = _core.draw_terms(*self.by_term.arrays, self.columns, ridges, drawn, whitened, seed)
        self.coefficients = _core.product(drawn, restore, self.threads)
        self.means = _core.product(means, restore, self.threads)
        effects = self.terms.times(self.coefficients, self.threads)
        self.effects = effects - self.described[:, None] * self.typical(self.coefficients)

        # MacKay's update. A draw of the variances would barely move, with so many terms.
        signal = self.squares[:, None] * self.variances[self.columns]
        determined = signal / (signal + 1)
        sizes = np.square(means[:, 0]), np.square(means[:, 1 : self.size]).mean(axis=1)
        for kind, size in enumerate(sizes):
            total = np.bincount(self.columns, size) + 1 / _RIDGE
            self.variances[:, kind] = total / (np.bincount(self.columns, determined[:, kind]) + 1)
        errors = determined.sum(axis=0) / max(self.described.sum(), 1)
        self.error_covariance = root * errors[kinds[: self.size]] @ root.T

    def typical(self, coefficients: Floats) -> Floats:
        """The mean effect, which stands in for that of a row with no terms."""
        totals = np.bincount(self.terms.columns, self.terms.values, len(self.columns))
        return (totals / max(self.described.sum(), 1)).astype(np.float32) @ coefficients

    def rotate(self, turn: Floats) -> None:
        self.coefficients = _core.product(self.coefficients, turn, self.threads)
        self.means = _core.product(self.means, turn, self.threads)
        self.effects = _core.product(self.effects, turn, self.threads)


def _wishart_root(scatter: Doubles, freedom: float, rng: np.random.Generator) -> Doubles:
    """A square root of a draw of the precision, by Bartlett's decomposition."""
    size = len(scatter)
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(freedom - np.arange(size))))
    return np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)


class Population:
    def __init__(self, slots: Slots, train: Training, start: ChainStart) -> None:
        of_users, self.slots, self.threads = slots.of_users, slots, slots.threads
        entities = train.index.users if of_users else train.index.items
        prior = start.priors.users if of_users else start.priors.items
        self.of_users, self.homes, self.rated = of_users, entities.home, np.diff(slots.starts) > 0
        self.features = without_reviews(train.user_features if of_users else train.item_features)
        partners = start.embeddings[of_users]  # users are described by their items, and the reverse
        self.design = DesignMatrix(slots, entities, partners, self.features)

        by_domain = not (of_users or entities.shared)
        home = self.homes[slots.rows] if by_domain else np.zeros(len(slots.rows), np.int16)
        shares = np.bincount(home, slots.counts, train.domain_count) / slots.counts.sum(dtype=float)
        own = (shares >= _OWN_SHARE) & (np.bincount(home, minlength=len(shares)) >= _OWN_ROWS)
        owners = np.where(own, np.arange(len(shares)), shares.argmax())
        self.prior_of_domain = np.unique(owners, return_inverse=True)[1].astype(np.int32)
        self.weights = np.bincount(self.prior_of_domain, shares)
        self.members: list[Array | slice] = [slice(None)]  # each prior's rows
        prior_of_row = None
        if len(self.weights) > 1:
            prior_of_row = self.prior_of_domain[self.homes].astype(np.uint8)
            self.members = [np.flatnonzero(prior_of_row == at) for at in range(len(self.weights))]
        self.priors = [self._regression(rows, prior) for rows in self.members]

        log_counts = np.log(slots.counts)
        self.count_centres = slots.mean_by_domain(log_counts).astype(np.float32)
        self.covariates = log_counts - self.count_centres[slots.domains]
        self.count_slopes = np.zeros(train.domain_count)
        self.deviates = entities.shared and train.domain_count > 1
        precisions = np.full(len(shares) * self.deviates, start.priors.deviation**-2, np.float32)

        first, width = start.traits[not of_users], padded(len(prior.covariance))
        traits = aligned_zeros(len(first), width)
        traits[:, : first.shape[1]] = first
        deviations, expected = np.zeros((2, len(slots.domains)), np.float32)
        row_priors = self._priors_of_rows(width)  # their means and precision
        self.state = RowState(traits, deviations, expected, *row_priors, precisions, prior_of_row)
        self.reset_means()

    def reset_means(self) -> None:
        self.tally, self.kept = Tally(self.state), RunningMeans()
        for prior in self.priors:
            prior.kept = RunningMeans()

    def keep(self) -> None:
        """Add this draw of the priors to the running means."""
        for prior in self.priors:
            prior.keep()
        variances = 1 / self.state.deviation_precisions
        self.kept.add(count_slopes=self.count_slopes, deviation_variances=variances)

    def pooled(self, name: str) -> Doubles:
        """A running mean of the priors, over all ratings."""
        return np.average([each.kept[name] for each in self.priors], 0, self.weights)

    def typical_traits(self, factors: int) -> Doubles:
        """By domain, the mean bias and factors over its ratings."""
        slots, ratings = self.slots, self.slots.matrix(self.slots.counts)
        sums = ratings.transposed(self.threads).times(self.tally.traits, self.threads)
        return sums[:, : factors + 1] / (slots.domain_counts[:, None] * self.tally.count)

    def partner_weights(self, domains: DomainTerms, factors: int) -> Doubles:
        """By domain, the weights on a partner's bias and factors of its z with a typical row."""
        weights = self.typical_traits(factors) * domains.factor_scales[:, None]
        weights[:, 0] = domains.loadings(not self.of_users)
        return weights

    def draw_priors(self, rng: np.random.Generator, relaxation: float = 0) -> None:
        state = self.state
        for rows, prior in zip(self.members, self.priors, strict=True):
            traits = state.traits[rows]
            if prior.terms is not None:
                residuals = (traits - state.prior_means[rows]) * self.rated[rows, None]
                prior.terms.draw(residuals, prior.covariance, rng)
            prior.draw(traits, rng, relaxation)
        state.prior_means, state.prior_precision = self._priors_of_rows(state.traits.shape[1])

    def resume(self, other: "Population") -> None:
        """Take over another chain's rows. Those that it did not have start from their prior."""
        self.state.traits[other.rated] = other.state.traits[other.rated]
        self.state.deviation_precisions = other.state.deviation_precisions
        for own, theirs in zip(self.priors, other.priors, strict=False):
            if np.array_equal(own.groups, theirs.groups):
                own.ridges, own.coefficients = theirs.ridges, theirs.coefficients
                own.covariance = theirs.covariance

    def rotate(self, rotation: Doubles) -> None:
        """Turn the factors, and their priors with them."""
        state, factors = self.state, slice(1, len(rotation) + 1)
        turn = np.eye(state.traits.shape[1], dtype=np.float32)
        turn[factors, factors] = rotation
        state.traits[:] = _core.product(state.traits, turn, self.threads)
        for rows, prior in zip(self.members, self.priors, strict=True):
            prior.rotate(turn)
            if prior.terms is not None:
                prior.terms.rotate(turn)
                state.prior_means[rows] = _core.product(state.prior_means[rows], turn, self.threads)

    def _regression(self, rows: Array | slice, prior: TraitPrior) -> Regression:
        design, rated, features, threads = self.design, self.rated, self.features, self.threads
        found = Regression(design.features[rows], design.groups, rated[rows], prior, threads)
        if features is not None and len(features.term_columns):
            terms = features.terms.rows(np.where(rated, np.arange(len(rated)), -1)[rows])
            found.terms = TermRegression(terms, features.term_columns, len(found.mean), threads)
        return found

    def _priors_of_rows(self, width: int) -> tuple[Floats, Floats]:
        parts, precisions = zip(*(each.prior_of_rows(width) for each in self.priors), strict=True)
        if len(parts) == 1:
            return parts[0], precisions[0]
        means = np.empty((len(self.rated), width), np.float32)
        for rows, part in zip(self.members, parts, strict=True):
            means[rows] = part
        return means, np.concatenate(precisions)
