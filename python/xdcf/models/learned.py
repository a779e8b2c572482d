"""What a fit leaves behind: each model subclasses one of these with its own arrays.

A ``Link`` turns any model's score into a probability for each level.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Final, Self

import numpy as np
import scipy

from xdcf.arrays import Codes, Domains, Doubles, Floats, Levels, cross_counts
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.index import Index, Pairs, Role
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.errors import UnsupportedError
from xdcf.models.training import Groups
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByDomain, Sizes, require

_MIDDLE: Final = (LOWEST_STARS + HIGHEST_STARS) / 2


@dataclass(frozen=True)
class Link:
    """An ordered logit: P(level > k) = σ(slope · (score − 3) − cut_k), fitted for each scale."""

    slopes: ByDomain[Floats]
    cuts: Annotated[Floats, "domains", "levels - 1"]  # infinite past a scale's last level

    @classmethod
    def fit(cls, index: Index, scores: Floats, levels: Levels, domain: Domains) -> Self:
        """Fit on rows that the scoring model has not seen, or it will be too sure of itself."""
        counts = index.level_counts
        slopes = np.zeros(len(counts), np.float32)
        cuts = np.full((len(counts), counts.max() - 1), np.inf, np.float32)
        for count in np.unique(counts):
            alike = counts == count
            rows = alike[domain]
            slopes[alike], cuts[alike, : count - 1] = _fit_logit(scores[rows], levels[rows], count)
        return cls(slopes, cuts)

    def distribution(self, scores: Floats, domain: Domains) -> Floats:
        above = _sigmoid((self.slopes[domain] * (scores - _MIDDLE))[:, None] - self.cuts[domain])
        return -np.diff(above, axis=1, prepend=np.float32(1), append=np.float32(0))

    def probability_above(self, scores: Floats, domain: Domains, level: Levels) -> Floats:
        """The probability of a rating above the level given for each domain."""
        cuts = self.cuts[np.arange(len(level)), level]
        return _sigmoid(self.slopes[domain] * (scores - _MIDDLE) - cuts[domain])

    def check_shapes(self, sizes: Sizes) -> None:
        require((self.cuts[:, :-1] <= self.cuts[:, 1:]).all(), "the link's cuts do not rise")


def _sigmoid(x: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-x, 80)))


def _fit_logit(scores: Floats, levels: Levels, count: int) -> tuple[float, Doubles]:
    # Scores are binned, so the cost does not follow the rows. A few pseudo-counts, of every level
    # at and around its own stars, keep the fit finite where a level is unused or rows are few.
    bins = np.linspace(LOWEST_STARS - 1, HIGHEST_STARS + 1, 241)
    nearest = np.searchsorted((bins[1:] + bins[:-1]) / 2, scores)
    table = cross_counts(nearest, levels, (len(bins), count))
    x = bins - _MIDDLE
    stars = np.linspace(LOWEST_STARS, HIGHEST_STARS, count) - _MIDDLE
    prior = np.exp(-0.5 * (x[:, None] - stars) ** 2)
    weights = table + 5 * prior / prior.sum()
    weights /= weights.sum()

    def loss(point: Doubles) -> tuple[float, Doubles]:
        above = scipy.special.expit(point[0] * x[:, None] - np.cumsum(point[1:]))
        shares = np.maximum(-np.diff(above, axis=1, prepend=1, append=0), 1e-12)
        pull = -np.diff(weights / shares, axis=1) * above * (1 - above)
        by_gap = -np.cumsum(pull.sum(axis=0)[::-1])[::-1]
        return -(weights * np.log(shares)).sum(), np.r_[x @ pull.sum(axis=1), by_gap]

    start = np.r_[2.0, stars[0] + stars[1], 2 * np.diff(stars)[1:]]
    bounds = [(0.05, 20), (None, None)] + [(1e-4, None)] * (count - 2)
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return best[0], np.cumsum(best[1:])


@dataclass(frozen=True, eq=False)
class Learned(Stored):
    """A frozen dataclass whose fields are saved, under their names, in the model file.

    ``packing`` lists the types that a field may have. Anything derived from the fields, such as a
    torch module, belongs in a ``cached_property``.
    """

    def keep_users(self, users: Codes) -> Self:
        """For ``forget``: a copy with only these users' parameters, renumbered from 0."""
        cause = f"{type(self).__name__} does not say which of its arrays are by user"
        raise UnsupportedError(f"{cause}, so it cannot forget any. Give it a keep_users method.")


@dataclass(frozen=True, eq=False)
class Predictor(Learned, ABC):
    """The maths of a model of ratings."""

    # A fit that holds rows out anyway may fit the link on them, and so spare a second fit.
    link: Link | None = field(default=None, kw_only=True)

    @abstractmethod
    def score(self, pairs: Pairs, threads: int) -> Floats:
        """The expected stars of each pair, unclipped. An unknown code gets the prior."""

    def distribution(self, pairs: Pairs, threads: int) -> Floats | None:
        """The probability of each level of each pair's scale, padded with zeros to the longest.

        None leaves it to the link.
        """
        return None

    @classmethod
    def has_distribution(cls) -> bool:
        return cls.distribution is not Predictor.distribution

    @property
    def needs_link(self) -> bool:
        """Whether a second fit must give it the probabilities of the levels."""
        return not self.has_distribution() and self.link is None

    def probability_above(self, pairs: Pairs, levels: Levels, threads: int) -> Floats:
        """The probability of a rating above the level given for each domain."""
        shares = self.distribution(pairs, threads)
        assert shares is not None
        return shares.sum(axis=1, where=np.arange(shares.shape[1]) > levels[pairs.domain, None])


@dataclass(frozen=True, eq=False)
class Folding(Predictor):
    """A predictor that can take new ratings without a refit."""

    @abstractmethod
    def take(self, index: Index, users: Codes, items: Codes | None) -> Self:
        """The predictor over these users and items, renumbered from 0. -1 adds one at the prior.

        ``items=None`` keeps the items as they are, without a copy.
        """

    @abstractmethod
    def refit(self, groups: Groups, threads: int) -> Self:
        """A copy in which these users, or items, are learned afresh while all else stays fixed."""

    def with_features(self, index: Index, role: Role, catalogue: Catalogue, codes: Codes) -> Self:
        """A copy in which these unrated users, or items, follow their rows of the catalogue."""
        return self
