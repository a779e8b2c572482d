"""The stages of a fit, from the ratings to the posterior that is kept."""

import logging
from dataclasses import replace
from typing import Final

from xdcf.models.bayes.bins import Bins
from xdcf.models.bayes.carry_over import carried_over, measure_carry_over, newcomers_ratings
from xdcf.models.bayes.hedge import Hedge, blur_of
from xdcf.models.bayes.originals import Originals
from xdcf.models.bayes.plan import plan_for
from xdcf.models.bayes.posterior import Posterior
from xdcf.models.bayes.priors import Habits
from xdcf.models.bayes.sampler import Sampler
from xdcf.models.bayes.start import Start
from xdcf.models.bayes.summarise import summarise
from xdcf.models.training import Training

_log = logging.getLogger(__name__)

# Shares of the sweeps: the burn-in; or, with a pilot run, its burn-in, each of its two summaries,
# and the burn-in after it. A pilot is a burn-in too, and adds only a tenth to the sweeps.
_BURN_IN: Final = 0.2
_PILOT: Final = (0.14, 0.11, 0.04)
_AFTER_PILOT: Final = 0.72
_FEWEST_FOR_PILOT: Final = 20  # sweeps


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
    plan, bins = plan_for(train, factors, sweeps), Bins.fit(train)
    _log.info("Sampling %d factors for about %d sweeps", plan.factors, plan.sweeps)
    levels = bins.levels(train.rows.stars, train.rows.domain) if bins else train.levels()
    start = Start.of(train, levels, plan, habits, seed, threads)

    def summary_of(sampler: Sampler, burn_in: float, kept: float) -> Posterior:
        sampler.run(int(burn_in * plan.sweeps), max(round(kept * plan.sweeps), 1))
        return replace(summarise(sampler, train.index), bins=bins, hidden_taste=start.hidden_taste)

    held = newcomers_ratings(train, seed) if plan.sweeps >= _FEWEST_FOR_PILOT else None
    if held is None:
        model = summary_of(Sampler(train, levels, start, seed, threads), _BURN_IN, 1 - _BURN_IN)
    else:
        sampler = Sampler(train.take(~held), levels[~held], start, seed, threads)
        summaries = [summary_of(sampler, burn_in, _PILOT[1]) for burn_in in (_PILOT[0], 0)]
        terms = measure_carry_over(sampler, summaries, train.take(held))
        sampler = Sampler(train, levels, start, seed, threads).resumed(sampler)
        model = carried_over(summary_of(sampler, _PILOT[2], _AFTER_PILOT), sampler, terms)

    blur = blur_of(bins, train, levels, start.plain_error)
    model = replace(model, hedge=Hedge.of(train, blur, threads))
    if originals.copies is not None:
        model = model.take(train.index, originals.users, originals.items)
    return replace(model, copies=originals.copies)
