"""The sizes of a fit, which follow the density of the ratings."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from xdcf.arrays import counts_of
from xdcf.models.training import Training

# With fewer ratings than this, the posterior is wide and sweeps cost little.
_FEW_RATINGS: Final = 5000
_SWEEPS_FOR_FEW: Final = 200


@dataclass(frozen=True)
class Plan:
    factors: int  # each usual number fills whole vectors together with the bias and the noise
    singular_vectors: int  # of who rated what, which the priors regress on
    sweeps: int
    sweeps_for_domains: int  # several are slow to share out the factors
    style_period: int  # sweeps from one move of the styles to the next


# Below so many ratings for each user and item. Chosen on the benchmarks' validation rows.
_PLANS: Final = {
    2.5: Plan(6, 32, 80, 120, 4),
    4.5: Plan(6, 32, 100, 150, 2),
    40: Plan(14, 64, 130, 150, 1),
    np.inf: Plan(30, 64, 100, 100, 1),
}


def plan_for(train: Training, factors: int | None, sweeps: int | None) -> Plan:
    """The plan for these ratings, with any factors and sweeps that the caller has set."""
    rated = np.diff(train.rows.starts), counts_of(train.rows.item, train.item_count)
    density = len(train) / max(sum(map(np.count_nonzero, rated)), 1)
    plan = next(plan for limit, plan in _PLANS.items() if density < limit)
    usual = plan.sweeps_for_domains if train.domain_count > 1 else plan.sweeps
    usual = _SWEEPS_FOR_FEW if len(train) < _FEW_RATINGS else usual
    factors = plan.factors if factors is None else int(factors)
    return replace(plan, factors=factors, sweeps=sweeps or usual)
