"""What BayesCF keeps of its chain: means and variances, and priors for rows that come later."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import (
    Codes,
    Domains,
    Doubles,
    Floats,
    Levels,
    Offsets,
    lookup,
    owners,
    padded,
    runs,
)
from xdcf.data.index import Index, Pairs
from xdcf.data.scale import MAX_LEVELS
from xdcf.models.bayes.chain import Chain, DomainTerms, RowState, Slots, Sweep, Tally
from xdcf.models.bayes.design import Profiles
from xdcf.models.bayes.priors import Habits
from xdcf.models.learned import Folding
from xdcf.models.storage.shapes import (
    MAX_FACTORS,
    NOT_NEGATIVE,
    Sizes,
    compressed,
    require,
    shaped,
    within,
)
from xdcf.models.training import Groups

_FOLD_SWEEPS: Final = 40  # within 1% of a refit's RMSE on the benchmark tasks
# A history is short once its log count is this far below that of its domain's typical rating.
_SHORT_HISTORY: Final = 2.0


class Answer(IntEnum):
    EXPECTATION = 0
    DISTRIBUTION = 1
    ABOVE = 2
    QUANTILE = 3


@dataclass(frozen=True)
class Deviations:
    """For each row, as compressed rows: its domains, and its deviation and variance in each."""

    starts: Offsets
    domains: Domains
    deviations: Floats
    variances: Floats

    def take(self, rows: Codes) -> Self:
        starts, places = runs(self.starts, rows)
        return type(self)(
            starts, self.domains[places], self.deviations[places], self.variances[places]
        )

    def joined(self, other: Self) -> Self:
        return type(self)(
            np.concatenate([self.starts, self.starts[-1] + other.starts[1:]]),
            np.concatenate([self.domains, other.domains]),
            np.concatenate([self.deviations, other.deviations]),
            np.concatenate([self.variances, other.variances]),
        )


@dataclass(frozen=True)
class RowPrior:
    """What it takes to draw a user or an item after the fit."""

    bases: Floats  # prior means less the profile's part: by row if there were features; by domain
    profiles: Profiles | None
    precision: Floats
    count_slopes: Floats  # by domain: a deviation's mean is slope · (log count − centre)
    count_centres: Floats
    other_means: Floats
    other_variances: Floats


@dataclass(frozen=True)
class Summary:
    """``Summary`` of ``predict.hpp``: after the rows comes one for each domain's unknown."""

    traits: Floats
    variances: Floats
    slots: Deviations | None
    absent_variances: Floats
    prior: RowPrior

    def take(self, codes: Codes, homes: Domains) -> Self:
        domains = len(self.absent_variances)
        first = len(self.traits) - domains
        unknown = np.arange(first, first + domains, dtype=np.int32)
        rows = np.concatenate([np.where(codes < 0, unknown[homes], codes), unknown])
        prior = self.prior
        if len(prior.bases) > domains:
            prior = replace(prior, bases=prior.bases[rows])
        slots = self.slots and self.slots.take(rows)
        return replace(
            self, traits=self.traits[rows], variances=self.variances[rows], slots=slots, prior=prior
        )

    def updated(self, codes: Codes, tally: Tally, slots: Slots) -> Self:
        """A copy with these rows at the means of a tally."""
        traits, variances, deviations = self.traits.copy(), self.variances.copy(), self.slots
        traits[codes], variances[codes] = (
            tally.mean(tally.traits),
            tally.mean(tally.row_spreads),
        )
        if deviations is not None:
            means = (tally.mean(tally.deviations), tally.mean(tally.slot_spreads))
            rows = np.arange(len(traits), dtype=np.int32)
            rows[codes] = len(traits) + np.arange(len(codes))
            deviations = deviations.joined(Deviations(slots.starts, slots.domains, *means)).take(
                rows
            )
        return replace(self, traits=traits, variances=variances, slots=deviations)

    def check_rows(self, count: int, width: int, sizes: Sizes) -> None:
        rows, later = count + sizes.domains, self.prior
        shaped(self, traits=(rows, width), variances=rows, absent_variances=sizes.domains)
        within(self, variances=NOT_NEGATIVE, absent_variances=NOT_NEGATIVE)
        shaped(later, bases=(rows if len(later.bases) > sizes.domains else sizes.domains, width))
        shaped(
            later, precision=(width, width), count_slopes=sizes.domains, count_centres=sizes.domains
        )
        shaped(later, other_means=width, other_variances=width)
        if (slots := self.slots) is not None:
            compressed(slots.starts, rows, slots.domains, sizes.domains)
            shaped(slots, deviations=len(slots.domains), variances=len(slots.domains))
            within(slots, variances=NOT_NEGATIVE)


@dataclass(frozen=True, eq=False)
class Posterior(Folding):
    factors: int
    styles: int
    sweeps: int
    seed: int
    domains: DomainTerms
    users: Summary
    items: Summary
    correlation: Doubles
    habits: Habits

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self._ask(Answer.EXPECTATION, pairs, threads)[:, 0]

    def distribution(self, pairs: Pairs, threads: int) -> Floats:
        return self._ask(Answer.DISTRIBUTION, pairs, threads)

    def chance_above(self, pairs: Pairs, levels: Levels, threads: int) -> Floats:
        return self._ask(Answer.ABOVE, pairs, threads, levels=levels)[:, 0]

    def shifted_score(self, pairs: Pairs, distance: float, threads: int) -> Floats:
        """The score, were the mean of z that many posterior standard deviations higher."""
        return self._ask(Answer.QUANTILE, pairs, threads, distance=distance)[:, 0]

    def _ask(
        self,
        answer: Answer,
        pairs: Pairs,
        threads: int,
        levels: Levels | None = None,
        distance: float = 0,
    ) -> Floats:
        levels = np.zeros(len(self.domains.gaps), np.uint8) if levels is None else levels
        return _core.bayes_predict(self, *pairs, answer, levels, distance, threads)

    def take(self, index: Index, users: Codes, items: Codes | None) -> Self:
        taken = self.users.take(users, index.users.home)
        if items is None:
            return replace(self, users=taken)
        profiles = taken.prior.profiles
        assert profiles is not None
        profiles = replace(profiles, partners=lookup(profiles.partners, items))
        taken = replace(taken, prior=replace(taken.prior, profiles=profiles))
        return replace(self, users=taken, items=self.items.take(items, index.items.home))

    def refit(self, groups: Groups, threads: int) -> Self:
        """Run the chain on these rows alone, against their partners' posterior means."""
        of_users, level_counts = groups.of_users, self.domains.level_counts
        own, other = (self.users, self.items) if of_users else (self.items, self.users)
        # Each rating gets a partner of its own, so the work ignores the model's size.
        count = len(groups.other)
        if of_users:
            rated = groups.starts, np.arange(count, dtype=np.int32)
        else:
            rated = np.arange(count + 1), owners(groups.starts)
        items = count if of_users else len(groups.codes)
        observations = _core.Observations(
            *rated, groups.domain, groups.levels, items, level_counts, threads
        )

        slots = Slots.of(observations, of_users)
        moving = self._start(own, groups, observations, slots, threads)
        traits, deviations = _core.gather_rows(
            other, self.factors, groups.other, groups.domain, len(level_counts)
        )
        still = RowState(
            traits, deviations, deviations, traits, other.prior.precision, deviations[:0]
        )
        chain = Chain(
            observations, self.domains, *((moving, still) if of_users else (still, moving))
        )

        tally = Tally.of(moving)
        tally.other_means, tally.other_variances = own.prior.other_means, own.prior.other_variances
        sweep = Sweep(self.factors, self.styles, self.seed, same_streams=of_users)
        _core.draw_new_rows(chain, sweep, of_users, tally, _FOLD_SWEEPS, threads)
        tally.count = _FOLD_SWEEPS - _FOLD_SWEEPS // 4
        fitted = own.updated(groups.codes, tally, slots)
        return replace(self, users=fitted) if of_users else replace(self, items=fitted)

    def _start(
        self,
        own: Summary,
        groups: Groups,
        observations: _core.Observations,
        slots: Slots,
        threads: int,
    ) -> RowState:
        prior, by_domain = own.prior, len(own.prior.bases) == len(own.absent_variances)
        means = prior.bases[slots.domains[slots.starts[:-1]] if by_domain else groups.codes]
        # A history far shorter than the fit's is that of a newcomer, not of an idle user. It lies
        # outside what the regressions have seen, so they are trusted only in part.
        counted = np.log(slots.counts) - prior.count_centres[slots.domains]
        trust = np.exp(np.minimum(counted + _SHORT_HISTORY, 0))
        if prior.profiles is not None:
            partners = prior.profiles.partners[groups.other]
            sums, _ = observations.sum_profiles(groups.of_users, partners, threads)
            trusted = slots.by_row(trust * slots.counts) / slots.by_row(slots.counts)
            means += trusted[:, None] * prior.profiles.finish(sums, slots, threads)
        expected = prior.count_slopes[slots.domains] * counted * trust
        precisions = np.reciprocal(own.absent_variances[: None if own.slots else 0])
        return RowState(means.copy(), expected.copy(), expected, means, prior.precision, precisions)

    def check_shapes(self, sizes: Sizes) -> None:
        styles = self.domains.styles
        within(self, factors=(0, MAX_FACTORS - 1), styles=(styles, styles), seed=NOT_NEGATIVE)
        shaped(self, correlation=(sizes.domains, sizes.domains))
        cuts = len(self.habits.cuts)
        require(0 < cuts < MAX_LEVELS, "the habits have too few or too many levels")
        shaped(self.habits, cuts=cuts, users=(cuts + 1, cuts + 1), items=(2, 2))
        width = padded(self.factors + 2 + styles)
        self.users.check_rows(sizes.users, width, sizes)
        self.items.check_rows(sizes.items, padded(self.factors + 2), sizes)
        profiles = self.users.prior.profiles
        require(
            profiles is not None and self.items.prior.profiles is None, "only users have profiles"
        )
        shaped(
            profiles,
            partners=(sizes.items, width),
            by_log_count=width,
            centres=(sizes.domains, width),
        )
