"""The learned prior of users or items: traits regress on features, with a full covariance."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats, Mask, embed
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
        self.ridges = np.full(groups.max() + 1, _RIDGE)
        self.covariance = prior.covariance
        self.coefficients = np.zeros((len(groups), len(prior.covariance)))
        self.moments = prior.covariance
        self.mean = np.zeros(len(prior.covariance))

    def draw(self, traits: Floats, rng: np.random.Generator) -> None:
        """Draw the covariance with the coefficients integrated out, then those, then the ridges."""
        size, count = len(self.covariance), len(self.groups)
        crossed = _core.cross_product(self.features, traits, self.threads)[:count, :size]
        squares = _core.cross_product(traits, traits, self.threads)[:size, :size]
        self.mean = crossed[0] / self.rows
        self.moments = squares / self.rows - np.outer(self.mean, self.mean)

        inverse_root = np.linalg.inv(
            np.linalg.cholesky(self.gram + np.diag(self.ridges[self.groups]))
        )
        explained = inverse_root @ crossed
        scatter = self.prior.weight * self.prior.covariance + squares - explained.T @ explained
        root = _inverse_wishart_root(scatter, self.prior.weight + size + 1 + self.rows, rng)
        self.covariance = root @ root.T
        self.coefficients = inverse_root.T @ (
            explained + rng.standard_normal((count, size)) @ root.T
        )

        sizes = np.square(self.coefficients @ np.linalg.inv(root).T).sum(axis=1)
        shapes = 1 + size * np.bincount(self.groups) / 2
        self.ridges = rng.gamma(shapes, 1 / (1 / _RIDGE + np.bincount(self.groups, sizes) / 2))

    def rotate(self, turn: Floats) -> None:
        turn = turn[: len(self.mean), : len(self.mean)]
        self.coefficients, self.mean = self.coefficients @ turn, self.mean @ turn
        self.covariance, self.moments = (
            turn.T @ self.covariance @ turn,
            turn.T @ self.moments @ turn,
        )

    def prior_of_rows(self, width: int) -> tuple[Floats, Floats]:
        """Each row's prior mean, and the prior precision, padded to the traits' width."""
        coefficients = embed(self.coefficients, self.features.shape[1], width)
        precision = embed(np.linalg.inv(self.covariance), width, width)
        return _core.product(self.features, coefficients, self.threads), precision


def _inverse_wishart_root(scatter: Doubles, freedom: float, rng: np.random.Generator) -> Doubles:
    """A square root of a draw, by Bartlett's decomposition."""
    size = len(scatter)
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(freedom - np.arange(size))))
    return np.linalg.solve(bartlett, np.linalg.cholesky(scatter).T).T
