"""What BayesCF keeps of its chain, and the predictions and new rows that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Final, Self

import numpy as np

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Offsets, lookup, padded
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.index import Index, Pairs, Role
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.chain import Chain, DomainTerms, RowState, Slots, Sweep, Tally
from xdcf.models.bayes.design import FeatureMap, Profiles, without_reviews
from xdcf.models.bayes.duplicates import Duplicates, replace_runs
from xdcf.models.bayes.priors import RatingHabits
from xdcf.models.bayes.start import Bins, OffsetShrinkage, level_shares, level_stars
from xdcf.models.learned import Folding
from xdcf.models.training import Groups
from xdcf.storage import shapes
from xdcf.storage.shapes import MAX_FACTORS, NOT_NEGATIVE, ByDomain, Sizes, require, shaped

# A history is short once its log count is this far below that of its domain's typical rating.
_SHORT_HISTORY: Final = 2.0
_FOLD_SWEEPS: Final = 40  # within 1% of a refit's RMSE on the benchmark tasks


@dataclass(frozen=True)
class DomainDeviations:
    """For each row, as compressed rows: its domains, and its deviation and variance in each."""

    starts: Offsets
    domains: Annotated[Domains, "slots"]
    deviations: Annotated[Floats, "slots"]
    variances: Annotated[Floats, "slots", NOT_NEGATIVE]

    def take(self, rows: Codes) -> Self:
        starts, kept = arrays.runs(self.starts, rows)
        return type(self)(starts, self.domains[kept], self.deviations[kept], self.variances[kept])


@dataclass(frozen=True)
class RowPrior:
    """What it takes to draw a user or an item after the fit."""

    # Prior means less the profile's part: by row if there were features, and then by domain.
    bases: Annotated[Floats, "bases", "width"]
    profiles: Profiles | None
    precision: Annotated[Floats, "width", "width"]
    count_slopes: ByDomain[Floats]  # a deviation's mean is slope · (log count − centre)
    count_centres: ByDomain[Floats]
    other_means: Annotated[Floats, "width"]
    other_variances: Annotated[Floats, "width"]
    features: FeatureMap | None = None


@dataclass(frozen=True)
class ColdStartCorrection:
    """For a user who has rated only in other domains.

    Their deviation is offset + effects · (their bias and factors − the typical rater's).
    """

    centres: Annotated[Floats, "domains", "bias and factors"]  # the typical rater's
    effects: Annotated[Floats, "domains", "bias and factors"]
    offsets: ByDomain[Floats]
    shrinks: ByDomain[Floats]  # their factors go this share of the way to the centre
    variances: Annotated[Floats, "domains", NOT_NEGATIVE]  # what is added to that of z


@dataclass(frozen=True)
class Summary:
    """``Summary`` of ``predict.hpp``: after the rows comes one for each domain's unknown."""

    traits: Annotated[Floats, "rows", "width"]
    variances: Annotated[Floats, "rows", NOT_NEGATIVE]
    slots: DomainDeviations | None
    absent_variances: Annotated[Floats, "domains", NOT_NEGATIVE]  # of a deviation with no ratings
    prior: RowPrior
    carry_over: ColdStartCorrection | None = None

    def take(self, codes: Codes, homes: Domains) -> Self:
        domains = len(self.absent_variances)
        first = len(self.traits) - domains
        unknown = np.arange(first, first + domains, dtype=np.int32)
        rows, new = np.concatenate([codes, unknown]), np.flatnonzero(codes < 0)
        rows[new] = unknown[homes[new]]
        prior = self.prior
        if len(prior.bases) > domains:
            prior = replace(prior, bases=prior.bases[rows])
        slots = self.slots and self.slots.take(rows)
        traits, variances = self.traits[rows], self.variances[rows]
        return replace(self, traits=traits, variances=variances, slots=slots, prior=prior)

    def first_state(self, groups: Groups, slots: Slots) -> RowState:
        """These rows at their prior means, for a chain of their own."""
        prior, by_domain = self.prior, len(self.prior.bases) == len(self.absent_variances)
        means = prior.bases[slots.domains[slots.starts[:-1]] if by_domain else groups.codes]
        # A history far shorter than the fit's is that of a newcomer, not of an idle user. It lies
        # outside what the regressions have seen, so they are trusted only in part.
        log_counts = np.log(slots.counts) - prior.count_centres[slots.domains]
        trust = np.exp(np.minimum(log_counts + _SHORT_HISTORY, 0))
        if prior.profiles is not None:
            sums, _ = slots.sum_profiles(prior.profiles.partners[groups.other])
            trusted = slots.sum_by_row(trust * slots.counts) / slots.sum_by_row(slots.counts)
            means += trusted[:, None] * prior.profiles.finish(sums, slots)
        expected = prior.count_slopes[slots.domains] * log_counts * trust
        precisions = np.reciprocal(self.absent_variances[: None if self.slots else 0])
        return RowState(means.copy(), expected.copy(), expected, means, prior.precision, precisions)

    def updated(self, codes: Codes, tally: Tally, slots: Slots) -> Self:
        """A copy with these rows at the means of a tally."""
        traits, variances, old = self.traits.copy(), self.variances.copy(), self.slots
        traits[codes], variances[codes] = tally.mean(tally.traits), tally.mean(tally.row_spreads)
        if old is None:
            return replace(self, traits=traits, variances=variances)
        starts, places = replace_runs(old.starts, codes, slots.starts)
        domains = np.append(old.domains, slots.domains)[places]
        means = np.append(old.deviations, tally.mean(tally.deviations))[places]
        spreads = np.append(old.variances, tally.mean(tally.slot_spreads))[places]
        deviations = DomainDeviations(starts, domains, means, spreads)
        return replace(self, traits=traits, variances=variances, slots=deviations)

    def with_features(self, catalogue: Catalogue, rows: Codes, homes: Domains) -> Self:
        """A copy in which these rows have the prior means that their features give."""
        prior, features = self.prior, without_reviews(catalogue)
        if features is None or prior.features is None or len(rows) == 0:
            return self
        means = prior.bases[-len(self.absent_variances) :][homes[rows]]
        means += prior.features.effects(features, rows, homes[rows], 1)
        traits, bases = self.traits.copy(), prior.bases.copy()
        traits[rows] += means - bases[rows]
        bases[rows] = means
        return replace(self, traits=traits, prior=replace(prior, bases=bases))

    def check_shapes(self, sizes: Sizes) -> None:
        rows, prior = len(self.traits), self.prior
        by_domain = len(prior.bases) == sizes.domains and prior.features is None
        require(by_domain or len(prior.bases) == rows, "the prior means are miscounted")
        if self.slots is not None:
            shapes.compressed(self.slots.starts, rows, self.slots.domains, sizes.domains)


@dataclass(frozen=True, eq=False)
class Posterior(Folding):
    """With a ``shift``, the mean of z is taken as known, and so many standard deviations higher."""

    factors: Annotated[int, (0, MAX_FACTORS - 1)]
    styles: int
    sweeps: int
    seed: Annotated[int, NOT_NEGATIVE]
    domains: DomainTerms
    users: Summary
    items: Summary
    correlation: Annotated[Doubles, "domains", "domains"]
    habits: RatingHabits
    bins: Bins | None = None  # where a scale is continuous
    copies: Duplicates | None = None
    hedge: OffsetShrinkage | None = None
    hidden_taste: Annotated[float, (-0.9, 0.9)] = 0  # the noise's share that may be unseen factors

    def score(self, pairs: Pairs, threads: int, shift: float = np.nan) -> Floats:
        return self._expectation(pairs, self._stars, shift, threads)

    def probability_above(self, pairs: Pairs, levels: Levels, threads: int) -> Floats:
        above = (np.arange(self._stars.shape[1]) > levels[:, None]).astype(np.float32)
        return self._expectation(pairs, above, np.nan, threads)

    def distribution(self, pairs: Pairs, threads: int, shift: float = np.nan) -> Floats:
        probabilities = _core.bayes_predict(self, *pairs, None, shift, threads)
        for domain in np.unique(pairs.domain) if self.bins else ():
            own = pairs.domain == domain
            probabilities[own] = probabilities[own] @ self._bin_shares[domain]
        if self.hedge:
            scores = self._plain_expectation(pairs, self._stars, np.nan, threads)
            self.hedge.apply(probabilities, self._stars[pairs.domain], pairs, scores)
        if self.copies:
            found, known = self.copies.find(pairs, self.domains.level_counts)
            probabilities[found] += self.copies.agreement * (known - probabilities[found])
        return probabilities

    def _expectation(self, pairs: Pairs, values: Floats, shift: float, threads: int) -> Floats:
        """That of ``values``, which are by domain and level."""
        if self.hedge:
            probabilities = self.distribution(pairs, threads, shift)
            return (probabilities * values[pairs.domain]).sum(axis=1) / probabilities.sum(axis=1)
        answers = self._plain_expectation(pairs, values, shift, threads)
        if self.copies:
            found, known = self.copies.find(pairs, self.domains.level_counts)
            known = (known * values[pairs.domain[found]]).sum(axis=1)
            answers[found] += self.copies.agreement * (known - answers[found])
        return answers

    def _plain_expectation(self, pairs: Pairs, values: Floats, shift: float, threads: int) -> Array:
        if self.bins:
            values = np.einsum("dbl,dl->db", self._bin_shares, values)
        return _core.bayes_predict(self, *pairs, values, shift, threads)[:, 0]

    @cached_property
    def _stars(self) -> Floats:
        return level_stars(self.domains.level_counts)

    @cached_property
    def _bin_shares(self) -> Floats:
        """By domain, bin and level."""
        assert self.bins is not None
        counts = self.domains.level_counts
        return level_shares(self.bins.values, counts[:, None], counts.max())

    def with_features(self, index: Index, role: Role, catalogue: Catalogue, codes: Codes) -> Self:
        if role == "user":
            return replace(self, users=self.users.with_features(catalogue, codes, index.users.home))
        return replace(self, items=self.items.with_features(catalogue, codes, index.items.home))

    def take(self, index: Index, users: Codes, items: Codes | None) -> Self:
        hedge = self.hedge and replace(self.hedge, offsets=self.hedge.offsets.take(users, items))
        copies = self.copies and self.copies.take(users, items)
        user_rows, item_rows = self.users.take(users, index.users.home), self.items
        if items is not None and (profiles := user_rows.prior.profiles):
            profiles = replace(profiles, partners=lookup(profiles.partners, items))
            user_rows = replace(user_rows, prior=replace(user_rows.prior, profiles=profiles))
            item_rows = self.items.take(items, index.items.home)
        return replace(self, users=user_rows, items=item_rows, hedge=hedge, copies=copies)

    def unpooled(self, index: Index, products: Codes) -> Self:
        """Each item with its product's row, and only the deviation of its own domain."""
        slots, count = self.items.slots, len(index.domains)
        assert slots is not None
        by_product = Sparse(slots.starts, slots.domains.astype(np.int32), count)
        places = by_product.places(products, index.items.home)
        at, starts = places[places >= 0], arrays.starts_of(np.pad(places >= 0, (0, count)))
        own = type(slots)(starts, slots.domains[at], slots.deviations[at], slots.variances[at])
        model = replace(self, items=replace(self.items, slots=None))
        model = model.take(index, np.arange(len(index.users), dtype=np.int32), products)
        return replace(model, items=replace(model.items, slots=own))

    def refit(self, groups: Groups, threads: int) -> Self:
        """Run the chain on these rows alone, against their partners' posterior means."""
        of_users, level_counts, copies = groups.of_users, self.domains.level_counts, self.copies
        own, other = (self.users, self.items) if of_users else (self.items, self.users)
        if self.bins:
            groups = replace(groups, levels=self.bins.levels(groups.stars, groups.domain))
        if copies and of_users:
            copies, groups = copies.with_users(groups)
        # Each rating gets a partner of its own, so the work ignores the model's size.
        count = len(groups.other)
        if of_users:
            rated, items = (groups.starts, np.arange(count, dtype=np.int32)), count
        else:
            rated, items = (np.arange(count + 1), arrays.owners(groups.starts)), len(groups.codes)
        ratings = *rated, groups.domain, groups.levels
        observations = _core.Observations(*ratings, items, level_counts, threads)

        slots = Slots(observations, of_users, len(level_counts), threads)
        moving = own.first_state(groups, slots)
        partners = groups.other, groups.domain
        traits, biases = _core.gather_rows(other, self.factors, *partners, len(level_counts))
        fixed = RowState(traits, biases, biases, traits, other.prior.precision, biases[:0])
        sides = (moving, fixed) if of_users else (fixed, moving)
        chain, tally = Chain(observations, self.domains, *sides), Tally(moving)
        tally.other_means, tally.other_variances = own.prior.other_means, own.prior.other_variances
        sweep = Sweep(self.factors, self.styles, self.seed, same_streams=of_users)
        _core.draw_new_rows(chain, sweep, of_users, tally, _FOLD_SWEEPS, threads)
        tally.count = _FOLD_SWEEPS - _FOLD_SWEEPS // 4

        fitted, hedge = own.updated(groups.codes, tally, slots), self.hedge
        hedge = hedge and replace(hedge, offsets=hedge.offsets.refit(groups, groups.stars))
        model = replace(self, copies=copies, hedge=hedge)
        return replace(model, users=fitted) if of_users else replace(model, items=fitted)

    def check_shapes(self, sizes: Sizes) -> None:
        users, items, size = self.users, self.items, self.factors + 2
        require(self.styles == self.domains.styles, "the styles are miscounted")
        shaped(users, traits=(sizes.users + sizes.domains, padded(size + self.styles)))
        shaped(items, traits=(sizes.items + sizes.domains, padded(size)))
        require(users.prior.profiles and not items.prior.profiles, "only users have profiles")
        require(items.carry_over is None, "only users have a cold-start correction")
        if users.carry_over is not None:
            shaped(users.carry_over, centres=(sizes.domains, self.factors + 1))
