"""xdcf's own model, and the stages of its fit."""

import logging
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles, padded
from xdcf.data.index import Pairs
from xdcf.models.base import learned_from
from xdcf.models.bayes.duplicates import merge_duplicates
from xdcf.models.bayes.posterior import Posterior
from xdcf.models.bayes.priors import RatingHabits
from xdcf.models.bayes.sampler import Sampler
from xdcf.models.bayes.start import ChainPlan, ChainStart, OffsetShrinkage
from xdcf.models.bayes.summarise import calibrate, cold_start_rows, corrected, summarise
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import Abilities, setting
from xdcf.models.training import Training
from xdcf.runtime import serial_blas

_log = logging.getLogger(__name__)

# Shares of the sweeps: the burn-in; or, with a pilot run, its burn-in, each of its two summaries,
# the burn-in after it, and the rest. A pilot is a burn-in too, and adds only a tenth to the sweeps.
_BURN_IN: Final = 0.2
_PILOT_BURN_IN, _PILOT_SUMMARY, _SECOND_BURN_IN, _AFTER_PILOT = 0.14, 0.11, 0.04, 0.72
_FEWEST_FOR_PILOT: Final = 20  # sweeps
# What a fit holds at its peak, counted from the code.
_BYTES_A_RATING: Final = 40
_COPIES_OF_TRAITS: Final = 5
_COPIES_OF_VECTORS: Final = 3


@dataclass(kw_only=True, eq=False, repr=False)
class BayesCF(RatingModel[Posterior]):
    """A Bayesian ordinal factor model for one domain or many, with nothing to tune.

    For user u and item i in domain d::

        z = a_ud + b_id + ρ_d · p_u·q_i + noise,        noise ~ N(0, 1 / (τ_u · τ_i))
        the rating is the level whose cut-points, stretched by u's response style, enclose z

    Every prior is learned, with means that regress on who rated what and on any features given.
    ``docs/rating-models.md`` has the whole model.

    Settings:
        factors: the length of p_u and q_i. By default it follows the data.
        sweeps: the length of the Markov chain. By default it follows the data.
        source: ratings, or a fitted BayesCF, from a domain that shares nothing with these. Its
            cut-points and spreads of bias, noise and style become priors for a small target.
    """

    factors: int | None = setting(None, int, high=255, search=(4, 64))
    sweeps: int | None = setting(None, int, low=1, high=100_000, search=(50, 300))
    source: Any = None

    abilities = Abilities(predicts_from_features=True)

    @property
    def domain_correlation(self) -> pd.DataFrame:
        """How far a shared user's liking in one domain foretells it in another, from -1 to 1.

        Where only items are shared, it is that of an item's standing.
        """
        names = pd.Index(self.domains, name="domain")
        return pd.DataFrame(self._fitted.learned.correlation, names, names, copy=True)

    @property
    def response_style(self) -> pd.DataFrame:
        """How each user rates, against the typical user.

        ``leniency`` is in units of the noise. ``noise`` is a ratio, and so is each ``width``: above
        1, the user gives that level to a wider range of opinions.
        """
        index, learned = self._fitted.index, self._fitted.learned
        traits = learned.users.traits[: len(index.users)].astype(np.float64)
        traits -= traits.mean(axis=0)
        columns = {
            "leniency": traits[:, 0] * learned.domains.user_loadings[index.users.home],
            "noise": np.exp(-traits[:, learned.factors + 1] / 2),
        }
        blocks = learned.domains.style_owners()
        for domain in blocks:
            first = learned.factors + 2 + learned.domains.style_starts[domain]
            suffix = f" in {index.domains[domain]}" if len(blocks) > 1 else ""
            for place, level in enumerate(index.scales[domain].levels[1:-1], first):
                columns[f"width {level:g}{suffix}"] = np.exp(traits[:, place])
        return pd.DataFrame(columns, index.labels("user"))

    def _fit(self, train: Training) -> Posterior:
        habits = None
        if self.source is not None:
            fresh = BayesCF(seed=self.seed, threads=self.threads)
            habits = learned_from(self.source, fresh, "BayesCF").habits
        with serial_blas():
            rows, users, duplicates = merge_duplicates(train, int(self.seed), self._threads)
            model = self._sample(replace(train, rows=rows).pooled(self._threads), habits)
        if train.products is not None:
            model = model.unpooled(train.index, train.products)
        if duplicates is None:
            return model
        return replace(model.take(train.index, users, duplicates.products), copies=duplicates)

    def _sample(self, train: Training, habits: RatingHabits | None) -> Posterior:
        seed, plan = int(self.seed), ChainPlan.of(train, self.factors, self.sweeps)
        _log.info("Sampling %d factors for about %d sweeps", plan.factors, plan.sweeps)
        start = ChainStart(train, plan, habits, seed, self._threads)

        def run(sampler: Sampler, burn_in: float, kept: float) -> Posterior:
            sampler.run(int(burn_in * plan.sweeps), max(round(kept * plan.sweeps), 1))
            return replace(summarise(sampler), bins=start.bins, hidden_taste=start.hidden_taste)

        held = cold_start_rows(train, seed) if plan.sweeps >= _FEWEST_FOR_PILOT else None
        if held is None:
            model = run(Sampler(train, start.levels, start), _BURN_IN, 1 - _BURN_IN)
        else:
            sampler = Sampler(train.take(~held), start.levels[~held], start)
            pilots = [run(sampler, burn_in, _PILOT_SUMMARY) for burn_in in (_PILOT_BURN_IN, 0)]
            corrections = calibrate(sampler, pilots, train.take(held))
            sampler = Sampler(train, start.levels, start).resumed(sampler)
            model = corrected(run(sampler, _SECOND_BURN_IN, _AFTER_PILOT), sampler, corrections)
        return replace(model, hedge=OffsetShrinkage.fit(train, start))

    def _memory_needed(self, train: Training) -> int:
        plan = ChainPlan.of(train, self.factors, self.sweeps)
        traits = padded(plan.factors + int(train.index.level_counts.max()))
        floats = _COPIES_OF_TRAITS * traits + _COPIES_OF_VECTORS * plan.singular_vectors
        return _BYTES_A_RATING * len(train) + 4 * floats * (train.user_count + train.item_count)

    def _mean_quantile(self, pairs: Pairs, share: float) -> Doubles:
        stars = self._fitted.learned.score(pairs, self._threads, NormalDist().inv_cdf(share))
        return self._fitted.index.from_stars(stars, pairs.domain)
