"""Users or items: their place in the chain, their learned priors and their running sums."""

from typing import Any, Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Domains, Doubles, Floats, aligned_zeros, padded
from xdcf.models.bayes.chain import RowState, Slots, Tally
from xdcf.models.bayes.design import Design
from xdcf.models.bayes.priors import TraitPrior
from xdcf.models.bayes.regression import Regression

# A domain with this share of the ratings, and this many items, has a prior of its own.
_OWN_SHARE: Final = 0.2
_OWN_ROWS: Final = 30


class Population:
    """``homes`` gives each row's domain where domains may have priors of their own.

    Such a domain can then use factors that the others ignore. The smaller ones share the largest's.
    """

    def __init__(
        self,
        slots: Slots,
        design: Design,
        prior: TraitPrior,
        deviation: float | None,
        homes: Domains | None,
        threads: int,
    ) -> None:
        self.slots, self.design, self.threads = slots, design, threads
        self.rated = np.diff(slots.starts) > 0
        domain_count, width = len(design.unknown), padded(len(prior.covariance))

        ratings = np.bincount(slots.domains, slots.counts, domain_count)
        own = (ratings >= _OWN_SHARE * ratings.sum()) & (homes is not None)
        own &= np.bincount(slots.domains, minlength=domain_count) >= _OWN_ROWS
        owners = np.where(own, np.arange(domain_count), ratings.argmax())
        self.prior_of = np.unique(owners, return_inverse=True)[1]  # by domain
        self.weights = np.bincount(self.prior_of, ratings) / ratings.sum()
        self.members: list[Array | slice] = [slice(None)]
        if homes is not None and len(self.weights) > 1:
            self.members = [
                np.flatnonzero(self.prior_of[homes] == at) for at in range(len(self.weights))
            ]
        self.regressions = [
            Regression(design.features[rows], design.groups, self.rated[rows], prior, threads)
            for rows in self.members
        ]

        self.count_centres = slots.mean_by_domain(np.log(slots.counts), domain_count).astype(
            np.float32
        )
        self.covariates = np.log(slots.counts) - self.count_centres[slots.domains]
        self.count_slopes = np.zeros(domain_count)
        deviations, deviation_means = np.zeros((2, len(slots.domains)), np.float32)
        precisions = np.full(domain_count, deviation**-2) if deviation else np.zeros(0)
        self.state = RowState(
            aligned_zeros(len(self.rated), width),
            deviations,
            deviation_means,
            *self._priors(width),
            precisions.astype(np.float32),
        )
        self.tally = Tally.of(self.state)
        self.sums: dict[str, Doubles] = {}

    @property
    def deviates(self) -> bool:
        return len(self.state.deviation_precisions) > 0

    def pooled(self, name: str) -> Any:
        """The priors' ``covariance``, or the traits' ``mean`` or ``moments``, over all ratings."""
        return sum(
            weight * getattr(each, name)
            for weight, each in zip(self.weights, self.regressions, strict=True)
        )

    def draw_priors(self, rng: np.random.Generator) -> None:
        state = self.state
        for rows, regression in zip(self.members, self.regressions, strict=True):
            regression.draw(state.traits[rows], rng)
        state.prior_means, state.prior_precision = self._priors(state.traits.shape[1])

    def rotate(self, rotation: Doubles) -> None:
        """Turn the factors, and their priors with them."""
        state, factors = self.state, slice(1, len(rotation) + 1)
        turn = np.eye(state.traits.shape[1], dtype=np.float32)
        turn[factors, factors] = rotation
        state.traits[:] = _core.product(state.traits, turn, self.threads)
        state.prior_means = _core.product(state.prior_means, turn, self.threads)
        state.prior_precision = (
            turn.T @ state.prior_precision.reshape(-1, *turn.shape) @ turn
        ).reshape(-1, len(turn))
        for regression in self.regressions:
            regression.rotate(turn)

    def keep(self) -> None:
        add_to(
            self.sums,
            coefficients=np.stack([each.coefficients for each in self.regressions]),
            **{name: self.pooled(name) for name in ("covariance", "moments", "mean")},
            count_slopes=self.count_slopes,
            deviation_variances=1 / self.state.deviation_precisions,
        )

    def gathered(self, parts: list[Floats]) -> Floats:
        """One row for each code, from the rows of each prior's members."""
        if len(parts) == 1:
            return parts[0]
        whole = np.empty((len(self.rated), parts[0].shape[1]), np.float32)
        for rows, part in zip(self.members, parts, strict=True):
            whole[rows] = part
        return whole

    def _priors(self, width: int) -> tuple[Floats, Floats]:
        means, precisions = zip(
            *(each.prior_of_rows(width) for each in self.regressions), strict=True
        )
        stacked = precisions[0] if len(means) == 1 else np.stack(precisions)[self.prior_of]
        return self.gathered(list(means)), stacked.reshape(-1, width)


def add_to(sums: dict[str, Doubles], **values: Array) -> None:
    for name, value in values.items():
        sums[name] = sums.get(name, np.float64(0)) + value
