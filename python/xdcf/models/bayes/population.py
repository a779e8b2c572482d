"""The users, or the items: their place in the chain, their learned priors and running means."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, Floats, aligned_zeros, padded
from xdcf.models.bayes.chain import DomainTerms, RowState, RunningMeans, Slots, Tally
from xdcf.models.bayes.design import DesignMatrix, without_reviews
from xdcf.models.bayes.priors import TraitPrior
from xdcf.models.bayes.regression import Regression, TermRegression
from xdcf.models.bayes.start import ChainStart
from xdcf.models.training import Training

# A domain with this share of the ratings, and this many items of its own, has a prior of its own.
# It can then use factors that the others ignore. The smaller ones share the largest's.
_OWN_SHARE: Final = 0.2
_OWN_ROWS: Final = 30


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
