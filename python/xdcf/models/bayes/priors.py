"""The top-level priors: the usual ones, and those transferred from another domain."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Final, Self

import numpy as np

from xdcf.arrays import Codes, Doubles, starts_of
from xdcf.data.scale import MAX_LEVELS
from xdcf.models.bayes.chain import DomainTerms
from xdcf.models.training import are_large
from xdcf.storage.shapes import Sizes, require, shaped

# Standard deviations, in units of the noise, near what fits of the benchmark data sets learn.
_TRAIT: Final = 0.3  # of a log precision or a style
PRODUCT_SPREAD: Final = 0.33  # of p·q
_GAP: Final = 0.3  # of a log gap, around the one that the shares of the levels suggest
_COEFFICIENTS: Final = (0.4, 0.25, 0.25, 0.25)  # of a domain's location, loadings and factor scale
_STYLE_REACH: Final = 2.2  # the root sum of squares of the gaps, on the widest of those scales
_WEIGHT: Final = 30  # in rows, of the prior on a covariance
_SPARE: Final = 0.5  # ratings added to each level, so that an unused one stays possible
_NARROWEST: Final = 1e-4  # gap
# A source domain, as measured on targets of 300 ratings cut from the benchmark data sets.
_LIKE_GAP: Final = 0.15  # how far the log gaps of two like domains differ
_SOURCE_SHARE: Final = 0.8  # of a prior covariance, at the most
_SOURCE_RATINGS: Final = 1000  # a target of this size trusts its source half as much as a tiny one
_LEAST_TRUST: Final = 0.1  # less would gain less than the chain's own noise
_LOCATION_RATINGS: Final = 40  # what the source's mean rating is worth


@dataclass(frozen=True)
class RatingHabits:
    """How people rate in a domain, in units of its noise. It names no user and no item."""

    cuts: Doubles  # for a typical user and item
    users: Doubles  # the covariance of bias, log precision and styles
    items: Doubles  # of bias and log precision

    def cuts_for(self, level_count: int) -> Doubles:
        """The cuts of another scale, read off the same curve and its straight continuation."""
        own, wanted = (np.arange(1, count) / count for count in (len(self.cuts) + 1, level_count))
        slope = np.ptp(self.cuts) / np.ptp(own) if len(own) > 1 else 4.0
        return np.interp(wanted, own, self.cuts) + slope * (wanted - wanted.clip(own[0], own[-1]))

    def users_for(self, domains: DomainTerms) -> Doubles:
        """The users' covariance with the styles of these domains, each like its nearest own one."""
        own, counts = len(self.users) - 2, domains.level_counts[domains.style_owners()]
        places = [np.arange(1, count - 1) / (count - 1) for count in counts]
        if own == 0:
            usual = np.diag(np.full(2 + sum(map(len, places)), _TRAIT**2))
            usual[:2, :2] = self.users
            return usual
        nearest = np.clip(np.rint(np.concatenate(places) * (own + 1)).astype(int) - 1, 0, own - 1)
        picked = np.r_[0, 1, 2 + nearest]
        return self.users[np.ix_(picked, picked)]

    def check_shapes(self, sizes: Sizes) -> None:
        cuts = len(self.cuts)
        require(0 < cuts < MAX_LEVELS, "the habits have too few or too many levels")
        shaped(self, cuts=cuts, users=(cuts + 1, cuts + 1), items=(2, 2))


@dataclass(frozen=True)
class TraitPrior:
    """An inverse-Wishart prior on the covariance of the users' or the items' traits."""

    covariance: Doubles  # its mean
    weight: float  # in rows

    def informed_by(self, others: Doubles, trust: float) -> Self:
        """``others`` is another domain's covariance of the traits that are not factors."""
        covariance = self.covariance.copy()
        places = np.ix_(*[np.r_[0, len(covariance) - len(others) + 1 : len(covariance)]] * 2)
        covariance[places] += _SOURCE_SHARE * trust * (others - covariance[places])
        return replace(self, covariance=covariance, weight=self.weight * (1 + trust))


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
    def usual(
        cls, level_counts: Codes, histograms: Doubles, user: float, item: float, factors: Doubles
    ) -> Self:
        """Weak priors, centred where each scale gets the shares of levels that its domains show.

        The last three are the standard deviations of the users' and items' biases and the factors.
        """
        domains = _domains(level_counts, histograms, latent_spread(user, item))
        styles = np.zeros(domains.styles)
        for first, gaps in zip(domains.style_starts, domains.gaps, strict=True):
            # Where the noise is small beside the gaps, a usual style would drown it.
            reach = np.square(gaps).sum() / _STYLE_REACH**2
            styles[first : first + np.count_nonzero(gaps)] = _TRAIT / max(reach, 1)
        users = TraitPrior(np.diag(np.r_[user, factors, _TRAIT, styles] ** 2), _WEIGHT)
        items = TraitPrior(np.diag(np.r_[item, factors, _TRAIT] ** 2), _WEIGHT)
        return cls(users, items, domains, np.array(_COEFFICIENTS), _GAP)

    def informed_by(self, habits: RatingHabits, histograms: Doubles) -> Self:
        """Priors drawn toward another domain's habits, as far as these ratings bear them out."""
        own, real = self.domains, self.domains.gaps > 0
        gaps, locations = np.ones(real.shape), np.zeros(len(real))
        for domain, count in enumerate(own.level_counts):
            cuts = habits.cuts_for(count)
            gaps[domain, : count - 2] = np.maximum(np.diff(cuts), _NARROWEST)
            locations[domain] = -cuts @ own.anchors[domain, : count - 1]
        # How far the gaps differ, beyond their sampling error, stands for how far all else does.
        differences = (np.log(gaps) - own.log_gaps()) * real
        noise = 1 / (np.roll(histograms, -1, axis=1)[real] + _SPARE)
        weights = 1 / (noise + _GAP**2) ** 2
        excess = weights @ (differences[real] ** 2 - noise) / max(weights.sum(), 1)
        spread = math.sqrt(max(float(excess), 0) + _LIKE_GAP**2)
        fade = 1 / (1 + (histograms.sum() / _SOURCE_RATINGS) ** 2)
        trust = fade * min(_GAP / spread, 1) ** 4
        if trust < _LEAST_TRUST:
            return self

        styles = habits.users_for(own)
        # Another scale tells the size of the styles, but not a pattern: that, say, some users
        # never give half stars.
        pattern = 0.8 * (own.level_counts == len(habits.cuts) + 1).all()
        styles = pattern * styles + (1 - pattern) * np.diag(styles.diagonal())
        own_weight = 1 + histograms.sum(axis=1) / _LOCATION_RATINGS
        moves = trust * (locations - own.locations) / own_weight
        domains = own.with_log_gaps(own.log_gaps() + trust * differences)
        domains = replace(domains, locations=(own.locations + moves).astype(np.float32))
        users = self.users.informed_by(styles, trust)
        items = self.items.informed_by(habits.items, trust)
        gap_spread = _GAP - fade * max(_GAP - spread, 0)
        return replace(self, users=users, items=items, domains=domains, gap_spread=gap_spread)


def _domains(level_counts: Codes, histograms: Doubles, spread: float) -> DomainTerms:
    gaps, anchors = np.zeros((2, len(level_counts), level_counts.max()), np.float32)
    locations = np.zeros(len(gaps), np.float32)
    for count in np.unique(level_counts).tolist():
        alike = level_counts == count
        counts = histograms[alike, :count].sum(axis=0) + _SPARE
        shares = np.cumsum(counts)[:-1] / counts.sum()
        cuts = spread * np.array([NormalDist().inv_cdf(share) for share in shares])
        # The anchor lies where most ratings do, so that a style barely moves its user's mean.
        density = np.exp(-0.5 * (cuts / spread) ** 2) + 1e-9
        anchors[alike, : count - 1] = density / density.sum()
        gaps[alike, : count - 2] = np.maximum(np.diff(cuts), _NARROWEST)
        locations[alike] = -(cuts @ density) / density.sum()
    # A large domain has styles of its own, whose likeness to the others' is learned. The rest of
    # each scale share theirs.
    owners = np.where(are_large(histograms.sum(axis=1)), -1 - np.arange(len(gaps)), level_counts)
    _, first, block = np.unique(owners, return_index=True, return_inverse=True)
    starts = starts_of(level_counts[first] - 2)[block].astype(np.int32)
    ones = np.ones(len(gaps), np.float32)
    return DomainTerms(level_counts, starts, gaps, anchors, locations, ones, ones, ones)


def latent_spread(user_bias: float, item_bias: float) -> float:
    """The standard deviation of z. Factors and uneven noise add about a quarter to the noise."""
    return math.sqrt(1.24 + (user_bias**2 + item_bias**2))
