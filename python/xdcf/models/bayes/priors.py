"""The top-level priors: the usual ones, and those carried over from another domain."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Final, Self

import numpy as np

from xdcf.arrays import Codes, Doubles, starts_of
from xdcf.models.bayes.chain import DomainTerms
from xdcf.models.training import are_large

# Standard deviations, in units of the noise: of a bias, a log precision or a style; of p·q; of z.
_BIAS: Final = 0.4
_TRAIT: Final = 0.3
_PRODUCT: Final = 0.33
_LATENT: Final = 1.25


@dataclass(frozen=True)
class Habits:
    """How people rate in a domain, in units of its noise. It names no user and no item."""

    cuts: Doubles  # for a typical user and item
    users: Doubles  # the covariance of bias, log precision and styles
    items: Doubles  # of bias and log precision

    def cuts_for(self, level_count: int) -> Doubles:
        """The cuts of another scale, read off the same curve and its straight continuation."""
        own, wanted = (_boundaries(count) for count in (len(self.cuts) + 1, level_count))
        slope = np.ptp(self.cuts) / np.ptp(own) if len(own) > 1 else 4.0
        return np.interp(wanted, own, self.cuts) + slope * (
            wanted - np.clip(wanted, own[0], own[-1])
        )

    def users_for(self, domains: DomainTerms) -> Doubles:
        """The users' covariance with the styles of these domains, each like its nearest own one."""
        own = len(self.users) - 2
        places = [
            np.arange(1, count - 1) / (count - 1)
            for count in domains.level_counts[domains.style_owners()]
        ]
        if own == 0:
            usual = np.diag(np.full(2 + sum(map(len, places)), _TRAIT**2))
            usual[:2, :2] = self.users
            return usual
        nearest = np.clip(np.rint(np.concatenate(places) * (own + 1)).astype(int) - 1, 0, own - 1)
        picked = np.r_[0, 1, 2 + nearest]
        return self.users[np.ix_(picked, picked)]


@dataclass(frozen=True)
class TraitPrior:
    """An inverse-Wishart prior on the covariance of the users' or the items' traits."""

    covariance: Doubles  # its mean
    weight: float  # in rows

    @classmethod
    def of(cls, factors: int, others: Doubles, weight: float) -> Self:
        """``others`` is the covariance of the traits that are not factors."""
        covariance = np.eye(factors + len(others)) * _PRODUCT / np.sqrt(max(factors, 1))
        places = np.r_[0, factors + 1 : len(covariance)]
        # Drawn toward its diagonal, since two styles may have been copied from one.
        covariance[np.ix_(places, places)] = 0.8 * others + 0.2 * np.diag(np.diag(others))
        return cls(covariance, weight)


@dataclass(frozen=True)
class Priors:
    """Domains scatter normally around ``domains`` plus a shift that they have in common."""

    users: TraitPrior
    items: TraitPrior
    domains: DomainTerms
    coefficient_spreads: Doubles  # of the location, the two loadings and the factor scale
    gap_spread: float
    deviation: float = 0.15  # how far a row is expected to deviate in one domain

    @classmethod
    def usual(cls, level_counts: Codes, histograms: Doubles, factors: int) -> Self:
        """Weak priors, centred where each scale gets the shares of levels that its domains show."""

        def cuts(count: int) -> Doubles:
            counts = histograms[level_counts == count, :count].sum(axis=0) + 0.5
            shares = np.cumsum(counts)[:-1] / counts.sum()
            return _LATENT * np.array([NormalDist().inv_cdf(share) for share in shares])

        domains = _domains(level_counts, histograms, cuts)
        users, items = (
            TraitPrior.of(factors, np.diag(np.r_[_BIAS, np.full(1 + styles, _TRAIT)] ** 2), 30)
            for styles in (domains.styles, 0)
        )
        return cls(users, items, domains, np.array([0.4, 0.25, 0.25, 0.25]), 0.3)

    @classmethod
    def carried(
        cls, habits: Habits, level_counts: Codes, histograms: Doubles, factors: int
    ) -> Self:
        """Firmer priors, centred on another domain's habits."""
        domains = _domains(level_counts, histograms, habits.cuts_for)
        # Another scale tells the trend of the gaps and the size of the styles, but not a pattern:
        # that, say, some users never give half stars.
        same = (level_counts == len(habits.cuts) + 1).all()
        spreads = habits.users_for(domains)
        users = TraitPrior.of(
            factors, spreads if same else np.diag(spreads.diagonal()), 60 if same else 30
        )
        items = TraitPrior.of(factors, habits.items, 60)
        return cls(users, items, domains, np.array([0.3, 0.2, 0.2, 0.25]), 0.2 if same else 0.6)


def _domains(
    level_counts: Codes, histograms: Doubles, cuts_for: Callable[[int], Doubles]
) -> DomainTerms:
    gaps, anchors = np.zeros((2, len(level_counts), level_counts.max()), np.float32)
    locations = np.zeros(len(gaps), np.float32)
    for count in np.unique(level_counts).tolist():
        alike, cuts = level_counts == count, cuts_for(count)
        # The anchor lies where most ratings do, so that a style barely moves its user's mean.
        density = np.exp(-0.5 * (cuts / _LATENT) ** 2) + 1e-9
        anchors[alike, : count - 1] = density / density.sum()
        gaps[alike, : count - 2] = np.maximum(np.diff(cuts), 1e-4)
        locations[alike] = -(cuts @ density) / density.sum()
    # A large domain has styles of its own, whose likeness to the others' is learned. The rest of
    # each scale share theirs.
    owners = np.where(are_large(histograms.sum(axis=1)), -1 - np.arange(len(gaps)), level_counts)
    _, first, block = np.unique(owners, return_index=True, return_inverse=True)
    starts = starts_of(level_counts[first] - 2)[block].astype(np.int32)
    ones = np.ones(len(gaps), np.float32)
    return DomainTerms(level_counts, starts, gaps, anchors, locations, ones, ones, ones)


def _boundaries(level_count: int) -> Doubles:
    return np.arange(1, level_count) / level_count
