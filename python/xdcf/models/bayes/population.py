"""The users, or the items: their place in the chain, their learned priors and running means."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Domains, Doubles, Floats, Mask, aligned_zeros, padded
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.chain import RowState, RunningMeans, Slots, Tally
from xdcf.models.bayes.design import Design
from xdcf.models.bayes.features import Features
from xdcf.models.bayes.priors import TraitPrior
from xdcf.models.bayes.regression import Regression
from xdcf.models.bayes.terms import TermRegression

# A domain with this share of the ratings, and this many items, has a prior of its own.
_OWN_SHARE: Final = 0.2
_OWN_ROWS: Final = 30


class LearnedPrior:
    """The prior of some rows: a regression on their design, and another on their terms."""

    def __init__(
        self,
        rows: Array | slice,
        rated: Mask,
        design: Design,
        features: Features | None,
        prior: TraitPrior,
        threads: int,
    ) -> None:
        self.rows, self.rated, self.threads = rows, rated[rows], threads
        self.regression = Regression(
            design.features[rows], design.groups, self.rated, prior, threads
        )
        self.terms = None
        if features is not None and len(features.term_columns):
            terms = features.terms.rows(np.where(rated, np.arange(len(rated)), -1)[rows])
            self.terms = TermRegression(
                terms, features.term_columns, len(prior.covariance), threads
            )
        self.mean, self.moments = np.zeros(len(prior.covariance)), prior.covariance
        self.kept = RunningMeans()

    def draw(self, state: RowState, rng: np.random.Generator, relaxation: float) -> None:
        regression, terms, traits = self.regression, self.terms, state.traits[self.rows]
        if terms is None:
            regression.draw(traits, rng, relaxation)
            squares = regression.squares
        else:
            residuals = (traits - state.prior_means[self.rows]) * self.rated[:, None]
            terms.draw(residuals, regression.covariance, rng)
            regression.draw(traits - terms.effects, rng, relaxation)
            squares = _core.cross_product(traits, traits, self.threads)[: terms.size, : terms.size]
        self.mean = regression.sums / regression.rows
        self.moments = squares / regression.rows - np.outer(self.mean, self.mean)

    def of_rows(self, width: int) -> tuple[Floats, Floats]:
        """Each row's prior mean, and the prior precision."""
        means, precision = self.regression.prior_of_rows(width)
        return means if self.terms is None else means + self.terms.effects, precision

    def keep(self) -> None:
        covariance = self.regression.covariance
        if self.terms is not None:
            covariance = covariance + self.terms.doubt
            self.kept.add(by_term=self.terms.means)
        self.kept.add(coefficients=self.regression.coefficients, covariance=covariance)
        self.kept.add(mean=self.mean, moments=self.moments)


class Population:
    """``homes`` gives each row's domain where domains may have priors of their own.

    Such a domain can then use factors that the others ignore. The smaller ones share the largest's.
    """

    def __init__(
        self,
        slots: Slots,
        design: Design,
        features: Features | None,
        prior: TraitPrior,
        deviation: float | None,
        homes: Domains | None,
        threads: int,
    ) -> None:
        self.slots, self.design, self.features, self.threads = slots, design, features, threads
        self.rated = np.diff(slots.starts) > 0
        domain_count, width = len(design.unknown), padded(len(prior.covariance))

        home = np.zeros(len(slots.rows), np.int16) if homes is None else homes[slots.rows]
        shares = np.bincount(home, slots.counts, domain_count) / slots.counts.sum(dtype=float)
        own = (shares >= _OWN_SHARE) & (np.bincount(home, minlength=domain_count) >= _OWN_ROWS)
        owners = np.where(own, np.arange(domain_count), shares.argmax())
        self.prior_of_domain = np.unique(owners, return_inverse=True)[1].astype(np.int32)
        self.weights = np.bincount(self.prior_of_domain, shares)
        members: list[Array | slice] = [slice(None)]
        prior_of_row = None
        if homes is not None and len(self.weights) > 1:
            prior_of_row = self.prior_of_domain[homes].astype(np.uint8)
            members = [np.flatnonzero(prior_of_row == at) for at in range(len(self.weights))]
        self.priors = [
            LearnedPrior(rows, self.rated, design, features, prior, threads) for rows in members
        ]

        log_counts = np.log(slots.counts)
        self.count_centres = slots.mean_by_domain(log_counts, domain_count).astype(np.float32)
        self.covariates = log_counts - self.count_centres[slots.domains]
        self.count_slopes = np.zeros(domain_count)
        deviations, deviation_means = np.zeros((2, len(slots.domains)), np.float32)
        precisions = np.full(domain_count, deviation**-2) if deviation else np.zeros(0)
        self.state = RowState(
            aligned_zeros(len(self.rated), width),
            deviations,
            deviation_means,
            *self._priors_of_rows(width),
            precisions.astype(np.float32),
            prior_of_row,
        )
        self.tally, self.kept = Tally.of(self.state), RunningMeans()

    @property
    def deviates(self) -> bool:
        return len(self.state.deviation_precisions) > 0

    def pooled(self, name: str) -> Doubles:
        """A running mean of the priors, over all ratings."""
        return np.average([each.kept[name] for each in self.priors], 0, self.weights)

    def typical_traits(self, factors: int) -> Doubles:
        """By domain, the mean bias and factors over its ratings."""
        slots, domain_count = self.slots, len(self.count_slopes)
        ratings = Sparse(slots.starts, slots.domains.astype(np.int32), domain_count, slots.counts)
        sums = ratings.transposed(self.threads).times(self.tally.traits, self.threads)
        counts = np.maximum(np.bincount(slots.domains, slots.counts, domain_count), 1)
        return sums[:, : factors + 1] / (counts[:, None] * self.tally.count)

    def draw_priors(self, rng: np.random.Generator, relaxation: float = 0) -> None:
        state = self.state
        for prior in self.priors:
            prior.draw(state, rng, relaxation)
        state.prior_means, state.prior_precision = self._priors_of_rows(state.traits.shape[1])

    def resume(self, other: "Population") -> None:
        """Take over another chain's rows. Those that it did not have start from their prior."""
        self.state.traits[other.rated] = other.state.traits[other.rated]
        self.state.deviation_precisions = other.state.deviation_precisions
        for own, theirs in zip(self.priors, other.priors, strict=False):
            if np.array_equal(own.regression.groups, theirs.regression.groups):
                own.regression.ridges = theirs.regression.ridges
                own.regression.coefficients = theirs.regression.coefficients
                own.regression.covariance = theirs.regression.covariance

    def rotate(self, rotation: Doubles) -> None:
        """Turn the factors, and their priors with them."""
        state, factors = self.state, slice(1, len(rotation) + 1)
        turn = np.eye(state.traits.shape[1], dtype=np.float32)
        turn[factors, factors] = rotation
        state.traits[:] = _core.product(state.traits, turn, self.threads)
        for prior in self.priors:
            prior.regression.rotate(turn)
            if prior.terms is not None:
                prior.terms.rotate(turn)
                rows = prior.rows
                state.prior_means[rows] = _core.product(state.prior_means[rows], turn, self.threads)

    def forget_means(self) -> None:
        self.tally, self.kept = Tally.of(self.state), RunningMeans()
        for prior in self.priors:
            prior.kept = RunningMeans()

    def keep(self) -> None:
        for prior in self.priors:
            prior.keep()
        variances = 1 / self.state.deviation_precisions
        self.kept.add(count_slopes=self.count_slopes, deviation_variances=variances)

    def _priors_of_rows(self, width: int) -> tuple[Floats, Floats]:
        parts, precisions = zip(*(each.of_rows(width) for each in self.priors), strict=True)
        if len(parts) == 1:
            return parts[0], precisions[0]
        means = np.empty((len(self.rated), width), np.float32)
        for prior, part in zip(self.priors, parts, strict=True):
            means[prior.rows] = part
        return means, np.concatenate(precisions)
