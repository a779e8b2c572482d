"""One run of the chain: the order of its steps, and the means that are kept."""

from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Levels
from xdcf.models.bayes.chain import Chain, RunningMeans, Slots, Sweep
from xdcf.models.bayes.design import Design
from xdcf.models.bayes.domain_steps import DomainSteps
from xdcf.models.bayes.features import Features
from xdcf.models.bayes.population import Population
from xdcf.models.bayes.probes import Probes
from xdcf.models.bayes.start import Start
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
# Thin rows follow their priors, which follow them, so both move slowly. Draws that lean against the
# last one nearly double the pace (Adler, 1981).
_RELAXATION: Final = -0.9


class Sampler:
    def __init__(
        self, train: Training, levels: Levels, start: Start, seed: int, threads: int
    ) -> None:
        rows, counts = train.rows, train.index.level_counts
        priors, histograms, plan = start.priors, start.histograms, start.plan
        self.rng, self.threads = np.random.default_rng(seed), threads
        self.shares = histograms.sum(axis=1) / histograms.sum()  # of the ratings, by domain
        observations = _core.Observations(
            rows.starts, rows.item, rows.domain, levels, train.item_count, counts, threads
        )
        self.users = _population(True, train, start, observations, threads)
        self.items = _population(False, train, start, observations, threads)
        self.chain = Chain(observations, priors.domains, self.users.state, self.items.state)
        self.sweep = Sweep(plan.factors, priors.domains.styles, seed)
        self.sweep.style_period = plan.style_period
        self.steps = DomainSteps(self.chain, self.sweep, priors, histograms, self.rng, threads)
        self.probes = Probes(self.users.slots, self.items.slots, seed)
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
            population.forget_means()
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
        for of_users, population in enumerate(populations):
            _core.draw_rows(chain, sweep, bool(of_users), population.tally, self.threads)
            if population.deviates:
                population.count_slopes = self.steps.draw_deviation_terms(
                    bool(of_users), population.covariates, population.count_slopes
                )
            if moves_priors and kept < 0:
                population.draw_priors(self.rng, _RELAXATION * (sweep.number > _SETTLING + 1))
        if kept < 0:
            return
        if kept % 2 == 0:
            self.probes.add(chain, sweep.factors)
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


def _population(
    of_users: bool, train: Training, start: Start, observations: _core.Observations, threads: int
) -> Population:
    if of_users:
        entities, catalogue = train.index.users, train.user_features
        prior, first = start.priors.users, start.users
    else:
        entities, catalogue = train.index.items, train.item_features
        prior, first = start.priors.items, start.items
    slots, features = Slots.of(observations, of_users), Features.of(catalogue)
    numbers = () if features is None else features.numbers
    partners = start.embeddings[of_users]  # users are described by their items, and the reverse
    design = Design.of(observations, of_users, slots, entities, partners, numbers, threads)
    deviation = start.priors.deviation if entities.shared and train.domain_count > 1 else None
    homes = None if of_users or entities.shared else entities.home
    population = Population(slots, design, features, prior, deviation, homes, threads)
    population.state.traits[:, : first.shape[1]] = first
    return population
