"""What is kept of the users, or of the items: means and variances, and a prior for later rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Final, Self

import numpy as np

from xdcf.arrays import Codes, Domains, Floats, Offsets, runs
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.models.bayes.chain import RowState, Slots, Tally
from xdcf.models.bayes.design import FeatureMap, Profiles, without_reviews
from xdcf.models.training import Groups
from xdcf.storage.shapes import NOT_NEGATIVE, ByDomain, Sizes, compressed, require

# A history is short once its log count is this far below that of its domain's typical rating.
_SHORT_HISTORY: Final = 2.0


@dataclass(frozen=True)
class DomainDeviations:
    """For each row, as compressed rows: its domains, and its deviation and variance in each."""

    starts: Offsets
    domains: Annotated[Domains, "slots"]
    deviations: Annotated[Floats, "slots"]
    variances: Annotated[Floats, "slots", NOT_NEGATIVE]

    def take(self, rows: Codes) -> Self:
        starts, kept = runs(self.starts, rows)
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
            compressed(self.slots.starts, rows, self.slots.domains, sizes.domains)


def replace_runs(starts: Offsets, rows: Codes, new_starts: Offsets) -> tuple[Offsets, Offsets]:
    """As ``runs``, with new entries for these rows. The places count the old ones, then the new."""
    picked = np.arange(len(starts) - 1)
    picked[rows] = len(picked) + np.arange(len(rows))
    return runs(np.append(starts, starts[-1] + new_starts[1:]), picked)
