"""The stages of a fit, from the ratings to the posterior that is kept."""

import logging
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from xdcf.arrays import counts_of
from xdcf.models.bayes.bins import Bins
from xdcf.models.bayes.carry_over import carried_over, measure_carry_over, newcomers_ratings
from xdcf.models.bayes.copies import Originals
from xdcf.models.bayes.hedge import Hedge, blur_of
from xdcf.models.bayes.posterior import Posterior
from xdcf.models.bayes.priors import Habits
from xdcf.models.bayes.sampler import Sampler
from xdcf.models.bayes.start import Start
from xdcf.models.bayes.summarise import summarise
from xdcf.models.training import Training

_log = logging.getLogger(__name__)

# With fewer ratings than this, the posterior is wide and sweeps cost little.
_FEW_RATINGS: Final = 5000
_SWEEPS_FOR_FEW: Final = 200
# Shares of the sweeps: the burn-in; or, with a pilot run, its burn-in, each of its two summaries,
# and the burn-in after it. A pilot is a burn-in too, and adds only a tenth to the sweeps.
_BURN_IN: Final = 0.2
_PILOT: Final = (0.14, 0.11, 0.04)
_AFTER_PILOT: Final = 0.72
_FEWEST_FOR_PILOT: Final = 20  # sweeps


@dataclass(frozen=True)
class Plan:
    factors: int  # each usual number fills whole vectors together with the bias and the noise
    singular_vectors: int
    sweeps: int
    sweeps_for_domains: int  # several are slow to share out the factors
    style_period: int  # sweeps from one move of the styles to the next

    @staticmethod
    def of(train: Training, factors: int | None, sweeps: int | None) -> "Plan":
        """What is not given follows the density of the ratings."""
        rated = np.diff(train.rows.starts), counts_of(train.rows.item, train.item_count)
        density = len(train) / max(sum(map(np.count_nonzero, rated)), 1)
        plan = next(plan for limit, plan in _PLANS.items() if density < limit)
        usual = plan.sweeps_for_domains if train.domain_count > 1 else plan.sweeps
        usual = _SWEEPS_FOR_FEW if len(train) < _FEW_RATINGS else usual
        factors = plan.factors if factors is None else int(factors)
        return replace(plan, factors=factors, sweeps=sweeps or usual)


# Below so many ratings for each user and item. Chosen on the benchmarks' validation rows.
_PLANS: Final = {
    2.5: Plan(6, 32, 80, 120, 4),
    4.5: Plan(6, 32, 100, 150, 2),
    40: Plan(14, 64, 130, 150, 1),
    np.inf: Plan(30, 64, 100, 100, 1),
}


def fit_posterior(
    train: Training,
    factors: int | None,
    sweeps: int | None,
    habits: Habits | None,
    seed: int,
    threads: int,
) -> Posterior:
    originals = Originals.of(train, seed, threads)
    train = replace(train, rows=originals.rows)
    plan, bins = Plan.of(train, factors, sweeps), Bins.fit(train)
    _log.info("Sampling %d factors for about %d sweeps", plan.factors, plan.sweeps)
    levels = bins.levels(train.rows.stars, train.rows.domain) if bins else train.levels()
    start = Start.of(train, levels, plan.factors, plan.singular_vectors, habits, seed, threads)

    def summary_of(sampler: Sampler, burn_in: float, kept: float) -> Posterior:
        sampler.run(int(burn_in * plan.sweeps), max(round(kept * plan.sweeps), 1))
        return replace(summarise(sampler, train.index), bins=bins, hidden_taste=start.hidden_taste)

    held = newcomers_ratings(train, seed) if plan.sweeps >= _FEWEST_FOR_PILOT else None
    if held is None:
        model = summary_of(
            Sampler(train, levels, start, plan.style_period, seed, threads), _BURN_IN, 1 - _BURN_IN
        )
    else:
        sampler = Sampler(train.take(~held), levels[~held], start, plan.style_period, seed, threads)
        summaries = [summary_of(sampler, burn_in, _PILOT[1]) for burn_in in (_PILOT[0], 0)]
        terms = measure_carry_over(sampler, summaries, train.rows.take(held))
        sampler = Sampler(train, levels, start, plan.style_period, seed, threads).resumed(sampler)
        model = carried_over(summary_of(sampler, _PILOT[2], _AFTER_PILOT), sampler, terms)

    blur = blur_of(bins, train, levels, start.plain_error)
    model = replace(model, hedge=Hedge.of(train, blur, threads))
    if originals.copies is not None:
        model = model.take(train.index, originals.users, originals.items)
    return replace(model, copies=originals.copies)
