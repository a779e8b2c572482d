"""One run of the chain: the order of its steps, those for the domains, and the means kept."""

from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, Floats, Levels
from xdcf.models.bayes.chain import Chain, RunningMeans, Slots, Sweep
from xdcf.models.bayes.population import Population
from xdcf.models.bayes.priors import Priors
from xdcf.models.bayes.start import ChainStart
from xdcf.models.training import Training
from xdcf.runtime import progress

# Sweeps from one step to the next, for what moves slowly once the chain has settled.
_PRIORS_EVERY: Final = 4
_GAPS_EVERY: Final = 8
# The fewer the rows, the faster their priors move and the factors drift. So many users and items
# add a sweep between two draws of the priors, and a draw between two alignments.
_ROWS_A_SWEEP: Final = 500
_ROWS_A_DRAW: Final = 5000
# Rows start near zero, so their priors and the domains' terms wait for them to spread out.
_SETTLING: Final = 2
# Thin rows follow their priors, which follow them, so both move slowly. Over-relaxed draws nearly
# double the pace (Adler, 1981).
_RELAXATION: Final = -0.9
_MONITORED_PAIRS: Final = 512
_GAP_STEP: Final = 0.8  # the Langevin step's variance, in units of the posterior's
# Weak priors: the deviations' spread is worth four rows, and a tenfold count is expected to move a
# deviation by a quarter of the noise.
_DEVIATION_SHAPE: Final = 2.0
_COUNT_SLOPE_SPREAD: Final = 0.1


class Sampler:
    def __init__(self, train: Training, levels: Levels, start: ChainStart) -> None:
        rows, counts = train.rows, train.index.level_counts
        priors, histograms, plan = start.priors, start.histograms, start.plan
        seed, threads = start.seed, start.threads
        self.shares = histograms.sum(axis=1) / histograms.sum()  # of the ratings, by domain
        ratings = rows.starts, rows.item, rows.domain, levels
        observations = _core.Observations(*ratings, train.item_count, counts, threads)
        self.users = Population(Slots(observations, True, len(counts), threads), train, start)
        self.items = Population(Slots(observations, False, len(counts), threads), train, start)
        self.chain = Chain(observations, priors.domains, self.users.state, self.items.state)
        self.sweep = Sweep(plan.factors, priors.domains.styles, seed, plan.style_period)
        self.steps = DomainSteps(self.chain, self.sweep, priors, histograms, threads)
        self.rng, self.threads = self.steps.rng, threads  # all the steps draw from one stream
        self.monitored = MonitoredPairs(self.users.slots, self.items.slots, seed)
        self.kept = RunningMeans()
        size = train.user_count + train.item_count
        self.period = min(size // _ROWS_A_SWEEP + 1, _PRIORS_EVERY)
        self.alignment_period = self.period * min(size // _ROWS_A_DRAW + 1, _PRIORS_EVERY)

    def resumed(self, other: "Sampler") -> Self:
        """Go on from where a chain over some of the same ratings stopped."""
        self.chain.domains, self.sweep.number = other.chain.domains, other.sweep.number
        for own, theirs in [(self.users, other.users), (self.items, other.items)]:
            own.resume(theirs)
            own.draw_priors(self.rng)
        return self

    def run(self, burn_in: int, kept: int) -> None:
        """Make so many sweeps that are dropped, and then so many that are kept."""
        sweep, self.kept = self.sweep, RunningMeans()
        for population in (self.users, self.items):
            population.reset_means()
        for count in progress(range(-burn_in, kept), "Sampling"):
            sweep.warming = sweep.number < burn_in // 2
            self._step(count)
            sweep.number += 1

    def _step(self, kept: int) -> None:
        """``kept`` counts the sweeps since the burn-in, and is negative during it."""
        chain, sweep, populations = self.chain, self.sweep, (self.items, self.users)
        if sweep.styles and (sweep.warming or sweep.number % _GAPS_EVERY == 0):
            self.steps.move_gaps()
        if kept >= 0 and kept % self.period == 0:
            self._keep_priors()
        for population in populations:
            population.tally.count = max(kept + 1, 0)
        moves_domains = sweep.number > _SETTLING and (kept < 0 or sweep.number % 2 == 1)
        moments = _core.draw_latents(chain, sweep, moves_domains, self.users.tally, self.threads)
        if moves_domains:
            self.steps.draw_coefficients(moments)
        moves_priors = sweep.number >= _SETTLING and (kept < 0 or (kept + 1) % self.period == 0)
        for population in populations:
            _core.draw_rows(chain, sweep, population.of_users, population.tally, self.threads)
            if population.deviates:
                terms = population.of_users, population.covariates, population.count_slopes
                population.count_slopes = self.steps.draw_deviation_terms(*terms)
            if moves_priors and kept < 0:
                population.draw_priors(self.rng, _RELAXATION * (sweep.number > _SETTLING + 1))
        if kept < 0:
            return
        if kept % 2 == 0:
            self.monitored.add(chain, sweep.factors)
        self.kept.add(coefficients=chain.domains.coefficients())
        if moves_priors:
            if sweep.factors and (kept + 1) % self.alignment_period == 0:
                self._align()
            for population in populations:
                population.draw_priors(self.rng, _RELAXATION)

    def _keep_priors(self) -> None:
        self.kept.add(log_gaps=self.chain.domains.log_gaps())
        factors = slice(1, self.sweep.factors + 1)
        scale = self.shares @ self.chain.domains.factor_scales
        for own, other in [(self.users, self.items), (self.items, self.users)]:
            other.keep()
            own.tally.other_means[factors] = other.pooled("mean")[factors]
            # Halved, since users and items would both count the product of their two errors.
            variances = other.pooled("moments").diagonal()[factors]
            own.tally.other_variances[factors] = 0.5 * scale**2 * variances

    def _align(self) -> None:
        """Rotate the factors back toward their running means (orthogonal Procrustes).

        No prediction and no prior changes under a rotation, so the chain drifts through them, and
        the factors' means would shrink to nothing.
        """
        factors, populations = slice(1, self.sweep.factors + 1), (self.users, self.items)
        crossed = np.zeros((self.sweep.factors,) * 2)
        for each in populations:
            products = _core.cross_product(each.state.traits, each.tally.traits, self.threads)
            crossed += products[factors, factors] / len(each.rated)
        left, _, right = np.linalg.svd(crossed)
        for population in populations:
            population.rotate(left @ right)


class MonitoredPairs:
    """The moments of z along the chain, for pairs of a user and an item of one domain.

    Each user and item is as likely to be in a pair as its share of the ratings.
    """

    def __init__(self, users: Slots, items: Slots, seed: int) -> None:
        rng, self.kept = np.random.default_rng(seed), RunningMeans()
        ratings = np.sort(rng.integers(users.counts.sum(dtype=np.int64), size=_MONITORED_PAIRS))
        user, item = _slots_at(users, ratings), _slots_at(items, ratings)
        self.domains = users.domains[user]
        item = item[np.lexsort((rng.random(len(item)), self.domains))]
        self.slots, self.rows = (user, item), (users.rows[user], items.rows[item])

    def add(self, chain: Chain, factors: int) -> None:
        user = chain.users.traits[self.rows[0], : factors + 1]
        item = chain.items.traits[self.rows[1], : factors + 1]
        location, by_user, by_item, scale = chain.domains.coefficients()[self.domains].T
        means = location.astype(np.float64) + by_user * user[:, 0] + by_item * item[:, 0]
        means += scale * np.einsum("ij,ij->i", user[:, 1:], item[:, 1:])
        means += chain.users.deviations[self.slots[0]] + chain.items.deviations[self.slots[1]]
        self.kept.add(mean=means, square=means * means)


def _slots_at(slots: Slots, ratings: Array) -> Array:
    """The slots that hold these ratings, were all in the order of their domains."""
    order = slots.domains.argsort(kind="stable")
    return order[np.cumsum(slots.counts[order], dtype=np.int64).searchsorted(ratings, "right")]


class DomainSteps:
    """For gaps, coefficients and deviations. Each keeps the posterior, and changes ``chain``."""

    def __init__(
        self, chain: Chain, sweep: Sweep, priors: Priors, histograms: Doubles, threads: int
    ) -> None:
        self.chain, self.sweep, self.priors = chain, sweep, priors
        self.rng, self.threads = np.random.default_rng(sweep.seed), threads
        self.centres = self.usual = priors.domains.coefficients().astype(np.float64)
        self.precisions = priors.coefficient_spreads**-2
        # A gap is measured mostly by the ratings that fall in it, and a little by all the others.
        others = 0.05 * histograms.sum(axis=1, keepdims=True) * np.square(chain.domains.gaps)
        self.curvature = np.roll(histograms, -1, axis=1) + others + priors.gap_spread**-2

    def move_gaps(self) -> None:
        """A Metropolis-adjusted Langevin step on each domain's log gaps, with z integrated out."""
        start, spread, curvature = self.chain.domains, self.priors.gap_spread, self.curvature
        real, current, usual = start.gaps > 0, start.log_gaps(), self.priors.domains.log_gaps()
        centres = usual + real * self._common((current - usual)[real], spread)

        def density_and_drift(log_gaps: Doubles) -> tuple[Doubles, Doubles]:
            self.chain.domains = start.with_log_gaps(log_gaps)
            sums = _core.gap_likelihood(self.chain, self.sweep, self.threads)
            slope = (centres - log_gaps) / spread**2  # of the log prior
            density = sums[:, -1] + 0.5 * (slope * (log_gaps - centres)).sum(axis=1)
            return density, real * np.clip(0.5 * _GAP_STEP * (sums + slope) / curvature, -0.5, 0.5)

        density, drift = density_and_drift(current)
        noise = real * self.rng.standard_normal(real.shape)
        move = drift + noise * np.sqrt(_GAP_STEP / curvature)
        if not self.sweep.warming:
            new_density, back = density_and_drift(current + move)
            proposal_ratio = np.square(move + back) * curvature / _GAP_STEP - np.square(noise)
            log_ratio = new_density - density - 0.5 * proposal_ratio.sum(axis=1)
            move *= (-self.rng.standard_exponential(len(move)) < log_ratio)[:, None]
        self.chain.domains = start.with_log_gaps(current + move)

    def draw_coefficients(self, moments: Doubles) -> None:
        """Regress z on its four terms in each domain, from the sums that ``draw_latents`` gives."""
        moments, current = moments.reshape(-1, 5, 4), self.chain.domains.coefficients()
        spreads = self.priors.coefficient_spreads
        self.centres = self.usual + self._common(current - self.usual, spreads)
        gradient = moments[:, 4] + self.precisions * (self.centres - current)
        step = self._gaussian(moments[:, :4] + np.diag(self.precisions), gradient)
        if self.sweep.warming:
            # A domain whose factors are slow to form would lose its scale, and never form them.
            step[:, 3] = 0
        self.chain.domains = self.chain.domains.with_coefficients(current + step)

    def draw_deviation_terms(self, of_users: bool, covariates: Floats, slopes: Doubles) -> Doubles:
        """Draw the deviations' spread, then regress the slots' effects on bias and covariate.

        That moves the location and the loading with the effects held still, where
        ``draw_coefficients`` holds the deviations. Each way is slow where the other is quick.
        Returns the covariate's new slope in each domain.
        """
        state, coefficients = self.chain.state(of_users), self.chain.domains.coefficients()
        sums = _core.slot_moments(self.chain, self.sweep, of_users, covariates).reshape(-1, 4, 4)
        rate = _DEVIATION_SHAPE * self.priors.deviation**2 + sums[:, 3, 3] / 2
        precision = self.rng.gamma(_DEVIATION_SHAPE + sums[:, 0, 0] / 2, 1 / rate)
        state.deviation_precisions = precision.astype(np.float32)

        terms = [0, 1 if of_users else 2]
        prior = np.append(self.precisions[terms], _COUNT_SLOPE_SPREAD**-2)
        sums *= precision[:, None, None]
        to_prior_means = np.column_stack([(self.centres - coefficients)[:, terms], -slopes])
        gradient = sums[:, 3, :3] + prior * to_prior_means
        step = self._gaussian(sums[:, :3, :3] + np.diag(prior), gradient).astype(np.float32)
        coefficients[:, terms] += step[:, :2]
        self.chain.domains = self.chain.domains.with_coefficients(coefficients)
        slopes = slopes + step[:, 2]
        changes = step[:, 0], step[:, 1], slopes.astype(np.float32)
        _core.shift_slots(self.chain, self.sweep, of_users, *changes, covariates)
        return slopes

    def _common(self, departures: Doubles, spread: Doubles | float) -> Doubles:
        """Draw the shift that departures share, which is expected to be as large as each."""
        count = len(departures) + 1
        noise = self.rng.standard_normal(departures.shape[1:])
        return departures.sum(axis=0) / count + noise * spread / np.sqrt(count)

    def _gaussian(self, precision: Doubles, gradient: Doubles) -> Array:
        """One draw from N(precision⁻¹ · gradient, precision⁻¹) for each domain."""
        # The sums are single-precision, so a domain whose terms barely vary can look indefinite.
        precision = precision * (1 + 1e-4 * np.eye(gradient.shape[1]))
        noise = np.linalg.cholesky(precision) @ self.rng.standard_normal((*gradient.shape, 1))
        return np.linalg.solve(precision, gradient[..., None] + noise)[..., 0]
