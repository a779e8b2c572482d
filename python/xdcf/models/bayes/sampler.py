"""One run of the chain: its start, the order of its steps, and the means that are kept."""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Doubles, Floats, counts_of
from xdcf.models.bayes.chain import Chain, Slots, Sweep
from xdcf.models.bayes.design import Design, embed_users_and_items
from xdcf.models.bayes.domain_steps import DomainSteps
from xdcf.models.bayes.population import Population, add_to
from xdcf.models.bayes.priors import Habits, Priors
from xdcf.models.bayes.probes import Probes
from xdcf.models.offsets import ShrunkOffsets
from xdcf.models.training import Training, are_large
from xdcf.runtime import progress

_BURN_IN: Final = 0.2  # of the sweeps
_GAPS_EVERY: Final = 8  # sweeps: the step costs as much as a sweep, and the gaps are well known
# Rows start near zero, so their priors and the domains' terms wait for them to spread out.
_SETTLING: Final = 2


class Sampler:
    def __init__(
        self,
        train: Training,
        factors: int,
        rank: int,
        habits: Habits | None,
        seed: int,
        threads: int,
    ) -> None:
        rows, index, self.threads = train.rows, train.index, threads
        self.rng = np.random.default_rng(seed)
        offsets = ShrunkOffsets.fit(train, threads, rounds=2)

        levels, counts = train.levels(), index.level_counts
        cells = counts_of(rows.domain * np.int16(counts.max()) + levels, len(counts) * counts.max())
        histograms = cells.reshape(len(counts), -1).astype(np.float64)
        self.shares = histograms.sum(axis=1) / len(rows)
        usual = Priors.usual(counts, histograms, factors)
        priors = usual if habits is None else Priors.carried(habits, counts, histograms, factors)
        embeddings = embed_users_and_items(
            train, are_large(histograms.sum(axis=1)), rank, seed, threads
        )
        observations = _core.Observations(
            rows.starts, rows.item, rows.domain, levels, train.item_count, counts, threads
        )

        def population(of_users: bool, given: Floats | None, biases: Floats) -> Population:
            entities, prior = (
                (index.users, priors.users) if of_users else (index.items, priors.items)
            )
            slots = Slots.of(observations, of_users)
            design = Design.of(
                observations, of_users, slots, entities, embeddings[of_users], given, threads
            )
            deviation = priors.deviation if entities.shared and len(counts) > 1 else None
            homes = None if of_users or entities.shared else entities.home
            made = Population(slots, design, prior, deviation, homes, threads)
            traits = made.state.traits
            traits[:, 0] = biases * (1.25 / max(rows.stars[:100_000].std(), 0.5))
            noise = self.rng.standard_normal((len(traits), factors), np.float32)
            traits[:, 1 : factors + 1] = 0.3 * np.sqrt(prior.covariance[1, 1]) * noise
            return made

        self.users = population(True, train.user_features, offsets.user)
        self.items = population(False, train.item_features, offsets.item)
        start = replace(usual.domains, anchors=priors.domains.anchors)
        self.chain = Chain(observations, start, self.users.state, self.items.state)
        self.sweep = Sweep(factors, start.styles, seed)
        self.steps = DomainSteps(self.chain, self.sweep, priors, histograms, self.rng, threads)
        self.probes = Probes(self.users.slots, self.items.slots, seed)
        self.sums: dict[str, Doubles] = {}

    def run(self, sweeps: int) -> None:
        burn_in = int(_BURN_IN * sweeps)
        rows = len(self.users.rated) + len(self.items.rated)
        every = min(max(rows // 400, 1), 8)  # sweeps between two alignments
        for number in progress(range(sweeps), "Sampling"):
            self.sweep.number, self.sweep.warming = number, number < burn_in // 2
            self.step(kept=number >= burn_in)
            if number > burn_in and number % every == 0 and self.sweep.factors:
                self._align()

    def step(self, kept: bool) -> None:
        chain, sweep = self.chain, self.sweep
        if sweep.styles and (sweep.warming or sweep.number % _GAPS_EVERY == 0):
            self.steps.move_gaps()
        moments = _core.draw_latents(chain, sweep, False, self.threads)
        if sweep.number > _SETTLING:
            self.steps.draw_coefficients(moments)
        self._draw(self.items, self.users, kept)
        self._draw(self.users, self.items, kept)
        if kept:
            self.probes.add(chain, sweep.factors)
            add_to(
                self.sums,
                coefficients=chain.domains.coefficients(),
                log_gaps=chain.domains.log_gaps(),
            )

    def _align(self) -> None:
        """Rotate the factors back toward their running means (orthogonal Procrustes).

        No prediction and no prior changes under a rotation, so the chain drifts through them, and
        the factors' means would shrink to nothing. The fewer the rows, the faster it drifts.
        """
        factors, populations = slice(1, self.sweep.factors + 1), (self.users, self.items)
        crossed = sum(
            _core.cross_product(population.state.traits, population.tally.traits, self.threads)[
                factors, factors
            ]
            / len(population.rated)
            for population in populations
        )
        left, _, right = np.linalg.svd(crossed)
        for population in populations:
            population.rotate(left @ right)

    def _draw(self, own: Population, other: Population, kept: bool) -> None:
        of_users, factors = own is self.users, slice(1, self.sweep.factors + 1)
        tally = own.tally
        if kept:
            tally.count += 1
            scale = self.shares @ self.chain.domains.factor_scales
            tally.other_means[factors] = other.pooled("mean")[factors]
            # Halved, since users and items would otherwise count the product of their two errors.
            tally.other_variances[factors] = (
                0.5 * scale**2 * other.pooled("moments").diagonal()[factors]
            )
        _core.draw_rows(self.chain, self.sweep, of_users, tally if kept else None, self.threads)
        if own.deviates:
            own.count_slopes = self.steps.draw_deviation_terms(
                of_users, own.covariates, own.count_slopes
            )
        # Once the chain has settled, the priors move slowly, and users and items take turns.
        if self.sweep.number >= _SETTLING and (not kept or self.sweep.number % 2 == of_users):
            own.draw_priors(self.rng)
        if kept:
            own.keep()
