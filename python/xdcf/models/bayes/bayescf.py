"""xdcf's own model, and the default choice."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles, padded
from xdcf.data.index import Pairs
from xdcf.models.abilities import Abilities
from xdcf.models.base import learned_from
from xdcf.models.bayes.fitting import fit_posterior
from xdcf.models.bayes.plan import plan_for
from xdcf.models.bayes.posterior import Posterior
from xdcf.models.bayes.priors import Habits
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training
from xdcf.runtime import serial_blas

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
    ``docs/bayescf.md`` has the whole model.

    Settings:
        factors: the length of p_u and q_i. By default it follows the data.
        sweeps: the length of the Markov chain. By default it follows the data.
        source: ratings, or a fitted BayesCF, from a domain that shares nothing with these. Its
            cut-points and spreads of bias, noise and style become priors for a small target.
    """

    factors: int | None = setting(None, int, high=255, search=(4, 64))
    sweeps: int | None = setting(None, int, low=1, high=100_000, search=(50, 300))
    source: Any = None

    learned_type = Posterior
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
        habits, seed = self._habits(), int(self.seed)
        with serial_blas():
            return fit_posterior(train, self.factors, self.sweeps, habits, seed, self._threads)

    def _memory_needed(self, train: Training) -> int:
        plan = plan_for(train, self.factors, self.sweeps)
        traits = padded(plan.factors + int(train.index.level_counts.max()))
        floats = _COPIES_OF_TRAITS * traits + _COPIES_OF_VECTORS * plan.singular_vectors
        return _BYTES_A_RATING * len(train) + 4 * floats * (train.user_count + train.item_count)

    def _habits(self) -> Habits | None:
        if self.source is None:
            return None
        fresh = BayesCF(seed=self.seed, threads=self.threads)
        return learned_from(self.source, fresh, "BayesCF").habits

    def _mean_quantile(self, pairs: Pairs, share: float) -> Doubles:
        stars = self._fitted.learned.shifted_score(
            pairs, NormalDist().inv_cdf(share), self._threads
        )
        return self._fitted.index.from_stars(stars, pairs.domain)
