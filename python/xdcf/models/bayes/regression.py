"""The learned prior of users or items: traits regress on features, with a full covariance."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, embed
from xdcf.models.bayes.priors import TraitPrior

# The mean of each ridge's prior: a group of features explains a fifth of the traits' variance.
_RIDGE: Final = 4.0


class Regression:
    """traits = features · coefficients + N(0, covariance), for the rows that have ratings.

    A feature's coefficients are N(0, covariance / ridge), with one learned ridge for each group
    of features (Simm et al., 2017).
    """

    def __init__(
        self, features: Floats, groups: Codes, rated: Mask, prior: TraitPrior, threads: int
    ) -> None:
        self.features, self.groups, self.prior, self.threads = features, groups, prior, threads
        used = features if rated.all() else features[rated]
        self.rows = len(used)
        self.gram = _core.cross_product(used, used, threads)[: len(groups), : len(groups)]
        strengths, directions = np.linalg.eigh(self.gram)
        self.gram_root = directions * np.sqrt(np.maximum(strengths, 0))
        self.ridges = np.full(groups.max() + 1, _RIDGE)
        self.covariance: Array = prior.covariance
        self.precision: Array = np.linalg.inv(prior.covariance)
        self.coefficients: Array = np.zeros((len(groups), len(prior.covariance)))
        self.sums, self.squares = np.zeros(len(prior.covariance)), self.rows * prior.covariance

    def draw(self, traits: Floats, rng: np.random.Generator, relaxation: float = 0) -> None:
        """Draw the coefficients, then the covariance, then the ridges."""
        size, count = len(self.covariance), len(self.groups)
        crossed = _core.cross_product(self.features, traits, self.threads)[:count, :size]
        squares = _core.cross_product(traits, traits, self.threads)[:size, :size]
        self.sums, self.squares = crossed[0], squares  # of the traits

        # Noise added to the right-hand side gives a draw without another factorisation.
        ridges, root = self.ridges[self.groups], np.linalg.cholesky(self.covariance)
        precision, normals = self.gram + np.diag(ridges), rng.standard_normal((2, count, size))
        noise = (self.gram_root @ normals[0] + np.sqrt(ridges)[:, None] * normals[1]) @ root.T
        right = (1 - relaxation) * crossed + np.sqrt(1 - relaxation**2) * noise
        drawn = self.coefficients = relaxation * self.coefficients + np.linalg.solve(
            precision, right
        )

        explained = drawn.T @ (crossed - precision @ drawn / 2)
        scatter = self.prior.weight * self.prior.covariance + squares - explained - explained.T
        freedom = self.prior.weight + size + 1 + self.rows + count
        root = _wishart_root(scatter, freedom, rng)
        self.precision = root @ root.T
        self.covariance = np.linalg.inv(self.precision)

        sizes = np.bincount(self.groups, np.square(drawn @ root).sum(axis=1))
        self.ridges = rng.gamma(
            1 + size * np.bincount(self.groups) / 2, 1 / (1 / _RIDGE + sizes / 2)
        )

    def rotate(self, turn: Floats) -> None:
        turn = turn[: len(self.covariance), : len(self.covariance)]
        self.coefficients, self.covariance = (
            self.coefficients @ turn,
            turn.T @ self.covariance @ turn,
        )

    def prior_of_rows(self, width: int) -> tuple[Floats, Floats]:
        """Each row's prior mean, and the prior precision, padded to the traits' width."""
        coefficients = embed(self.coefficients, self.features.shape[1], width)
        precision = embed(self.precision, width, width)
        return _core.product(self.features, coefficients, self.threads), precision


def _wishart_root(scatter: Doubles, freedom: float, rng: np.random.Generator) -> Doubles:
    """A square root of a draw of the precision, by Bartlett's decomposition."""
    size = len(scatter)
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(freedom - np.arange(size))))
    return np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
