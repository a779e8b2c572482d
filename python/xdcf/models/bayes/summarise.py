"""From a finished chain to the posterior that is kept, and its calibration for cold start.

The model gives a user one vector of factors, and fits it to every domain that they rate in. That
overstates what it says about another. So the chain starts with one domain of some users held out,
and their ratings there show how far to trust its predictions.
"""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from xdcf.arrays import Array, Doubles, Floats, Mask, owners, zero_padded
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.index import Pairs
from xdcf.models.bayes import posterior
from xdcf.models.bayes.chain import DomainTerms
from xdcf.models.bayes.design import FeatureMap
from xdcf.models.bayes.population import Population
from xdcf.models.bayes.posterior import DomainDeviations, Posterior, RowPrior, Summary
from xdcf.models.bayes.priors import RatingHabits
from xdcf.models.bayes.sampler import MonitoredPairs, Sampler
from xdcf.models.training import Training

_LEAST_KEPT: Final = 0.2  # of any row's variance, when the drift is taken from it
_HELD_SHARE: Final = 0.4  # of the users with several domains
_MOST_HELD: Final = 20_000  # users, which measure each slope to about 0.02
_FEWEST_HELD: Final = 20
_VARIANCES: Final = (0, 0.1, 0.25, 0.5)  # that may be added, in units of the noise's
_NOISE_SPARED: Final = 0.4  # the share of the short chain's noise that the whole one is free of
_DEPENDENCE: Final = 3  # so many of one user's ratings tell as much as an independent one


class _TermPrior(NamedTuple):
    plain: float  # the value that changes no prediction
    prior_mean: float
    prior_spread: float
    domain_spread: float  # how far domains differ
    limits: tuple[float, float]


# The offset, and the slopes on a user's mean liking and on their factors. The priors are about what
# simulated surveys show, in which half of the factors' variance is shared.
_CORRECTIONS: Final = (
    _TermPrior(0, 0, 0.08, 0.05, (-1, 1)),
    _TermPrior(1, 0.8, 0.3, 0.08, (0, 1.1)),
    _TermPrior(1, 0.55, 0.3, 0.1, (0, 1.1)),
)


def summarise(sampler: Sampler) -> Posterior:
    sweep = sampler.sweep
    domains = sampler.chain.domains.with_coefficients(sampler.kept["coefficients"])
    domains = domains.with_log_gaps(sampler.kept["log_gaps"])
    users, user_shift = _summary(sampler, sampler.users, domains)
    items, item_shift = _summary(sampler, sampler.items, domains)
    users, items = _without_drift(sampler.monitored, users, items)
    correlation, habits = _correlation(sampler, domains), _habits(sampler, domains)
    domains = replace(domains, locations=domains.locations + user_shift + item_shift)
    sizes = sweep.factors, sweep.styles, sweep.number, sweep.seed
    return Posterior(*sizes, domains, users, items, correlation, habits)


def _summary(sampler: Sampler, side: Population, domains: DomainTerms) -> tuple[Summary, Floats]:
    """The rows' summary, and the mean deviation that they hand to each domain's location."""
    tally, design, slots, homes = side.tally, side.design, side.slots, side.homes
    count, width, threads = len(design.unknown), tally.traits.shape[1], sampler.threads
    learned = np.stack([prior.kept["coefficients"] for prior in side.priors])
    coefficients = np.stack([zero_padded(x, design.features.shape[1], width) for x in learned])
    unknown = np.einsum("df,dft->dt", design.unknown, coefficients[side.prior_of_domain])

    covariance, factors = side.pooled("covariance"), slice(1, sampler.sweep.factors + 1)
    bias_scale = sampler.shares @ np.square(domains.loadings(side.of_users))
    prior_variance = bias_scale * covariance[0, 0]
    prior_variance += covariance.diagonal()[factors] @ tally.other_variances[factors]
    variances = np.where(side.rated, tally.mean(tally.row_spreads) * bias_scale, prior_variance)

    deviations, absent, shift = None, np.zeros(count), np.zeros(count, np.float32)
    slopes = side.kept["count_slopes"]
    if side.deviates:
        # A user's next rating is more likely a busy user's, so the absent get the ratings' mean.
        means, spreads = tally.mean(tally.deviations), tally.mean(tally.slot_spreads)
        shift = slots.mean_by_domain(means).astype(np.float32)
        starts = np.pad(slots.starts, (0, count), "edge")
        deviations = DomainDeviations(starts, slots.domains, means - shift[slots.domains], spreads)
        # How many ratings they will have there is not known either.
        log_count_variances = slots.mean_by_domain(np.square(side.covariates))
        absent = side.kept["deviation_variances"] + np.square(slopes) * log_count_variances

    traits = np.concatenate([tally.traits, unknown])
    traits[:-count] /= tally.count
    # Only users keep their profiles' map: the items' would hold a second row for every user.
    bases = np.tile(coefficients[0, 0], (count, 1)) if side.of_users else unknown
    feature_map = None
    if side.features is not None:
        feature_map = _feature_map(side, side.features, learned, width)
        effects = feature_map.effects(side.features, np.arange(len(homes)), homes, threads)
        unrated = np.flatnonzero(~side.rated)
        traits[unrated] = unknown[homes[unrated]] + effects[unrated]
        bases = np.concatenate([bases[homes] + effects, bases])
    profiles = design.profiles_to_traits(learned[0], width, threads) if side.of_users else None
    precision = zero_padded(np.linalg.inv(covariance), width, width)
    count_terms = slopes.astype(np.float32), side.count_centres
    other_moments = tally.other_means, tally.other_variances
    prior = RowPrior(bases, profiles, precision, *count_terms, *other_moments, feature_map)
    variances = np.pad(variances, (0, count), constant_values=prior_variance).astype(np.float32)
    return Summary(traits, variances, deviations, absent.astype(np.float32), prior), shift


def _feature_map(side: Population, given: Catalogue, learned: Doubles, width: int) -> FeatureMap:
    scales, count = side.design.scales, given.dense.shape[1] + given.vectors.shape[1]
    unscaled = (scales[:, None] * learned)[:, len(scales) - count :]  # the numbers come last
    by_number = np.stack([zero_padded(each, count, width) for each in unscaled])
    by_term = np.zeros((len(side.priors), len(given.term_columns), width), np.float32)
    typical = np.zeros((len(side.priors), width), np.float32)
    for at, prior in enumerate(side.priors):
        if prior.terms is not None:
            by_term[at] = prior.kept["by_term"]
            typical[at] = prior.terms.typical(by_term[at])
    return FeatureMap(side.prior_of_domain, by_term, by_number, typical)


def _without_drift(pairs: MonitoredPairs, users: Summary, items: Summary) -> list[Summary]:
    """Reduce the rows' variances, all alike, to how much z really moved along the chain.

    Users and items can drift together without changing z: all users' factors shift, and each item's
    bias makes up for it. Each counts that as uncertainty, and on small data it outweighs the rest.
    """
    claimed = [
        summary.variances[rows] if summary.slots is None else summary.slots.variances[slots]
        for summary, rows, slots in zip((users, items), pairs.rows, pairs.slots, strict=True)
    ]
    observed = pairs.kept["square"] - np.square(pairs.kept["mean"])
    excess = max(float(np.mean(claimed[0] + claimed[1] - observed)), 0)
    # The drift is the same for every row, so it makes up most of the least variance.
    least = [float(variances.min()) + 1e-9 for variances in claimed]
    reduced = []
    for summary, share in zip((users, items), least, strict=True):
        drift, own, slots = excess * share / sum(least), summary.variances, summary.slots
        # Unrated rows, like the unknown at the end, hold their prior's variance and no drift.
        variances = np.where(own == own[-1], own, _less(own, drift))
        slots = slots and replace(slots, variances=_less(slots.variances, drift))
        reduced.append(replace(summary, variances=variances, slots=slots))
    return reduced


def _less(variances: Floats, drift: float) -> Floats:
    return np.maximum(variances - drift, _LEAST_KEPT * variances)


def _correlation(sampler: Sampler, domains: DomainTerms) -> Doubles:
    """Between two domains, of a shared row's liking for each one's typical partner."""
    own, other, size = sampler.users, sampler.items, sampler.sweep.factors + 1
    if not own.deviates:
        own, other = other, own
    if not own.deviates:
        return np.eye(len(sampler.shares))
    weights = other.partner_weights(domains, size - 1)
    covariance = weights @ own.pooled("moments")[:size, :size] @ weights.T
    covariance += np.diag(own.kept["deviation_variances"])
    spreads = np.sqrt(covariance.diagonal())
    return covariance / spreads / spreads[:, None]


def _habits(sampler: Sampler, domains: DomainTerms) -> RatingHabits:
    """Those of the largest domain."""
    domain, factors = sampler.shares.argmax(), sampler.sweep.factors
    first = factors + 2 + domains.style_starts[domain]
    styles = np.arange(first, first + domains.level_counts[domain] - 2)
    user, item = sampler.users.pooled("mean"), sampler.items.pooled("mean")
    unit = np.exp((user[factors + 1] + item[factors + 1]) / 2)

    cuts = np.append(0, np.cumsum(domains.gaps[domain, : len(styles)] * np.exp(user[styles])))
    terms = [1, user[0], item[0], user[1 : factors + 1] @ item[1 : factors + 1]]
    cuts -= cuts @ domains.anchors[domain, : len(cuts)] + domains.coefficients()[domain] @ terms

    def covariance(side: Population, own_styles: list[int]) -> Doubles:
        traits = [0, factors + 1, *own_styles]
        scales = np.ones(len(traits))
        scales[0] = unit * domains.loadings(side.of_users)[domain]
        found = side.pooled("moments")[np.ix_(traits, traits)] * np.outer(scales, scales)
        if side.deviates:
            found[0, 0] += unit**2 * side.kept["deviation_variances"][domain]
        return found + 1e-3 * np.eye(len(traits))

    users, items = covariance(sampler.users, [*styles]), covariance(sampler.items, [])
    return RatingHabits(unit * cuts, users, items)


def cold_start_rows(train: Training, seed: int) -> Mask | None:
    """The ratings to hold out: all those of one domain, for some of the users who have several."""
    rows, domain_count = train.rows, train.domain_count
    if domain_count == 1 or not train.index.users.shared:
        return None
    rng, user = np.random.default_rng(seed), owners(rows.starts)
    # Each user's domain is that of a random rating, as a newcomer's next one would be.
    rated = np.flatnonzero(np.diff(rows.starts))
    chosen = np.zeros(train.user_count, np.int16)
    chosen[rated] = rows.domain[rng.integers(rows.starts[rated], rows.starts[rated + 1])]
    held = rows.domain == chosen[user]
    candidates = np.unique(user[~held])
    count = min(int(_HELD_SHARE * len(candidates)), _MOST_HELD)
    picked = np.zeros(train.user_count, bool)
    picked[rng.choice(candidates, count, replace=False)] = True
    return held & picked[user] if count >= _FEWEST_HELD else None


def calibrate(pilot: Sampler, summaries: list[Posterior], held: Training) -> Doubles:
    """By domain: the offset, the two slopes and the added variance, from ratings left out.

    The noise of a short chain would flatten a plain regression. So there are two summaries, of
    different sweeps, whose difference measures that noise.
    """
    pairs, domain_count, threads = held.rows.pairs(), held.domain_count, pilot.threads

    def changed(model: Posterior, *terms: float) -> Posterior:
        return corrected(model, pilot, np.tile(terms, (domain_count, 1)))

    usual, likelihoods = [term.prior_mean for term in _CORRECTIONS], []
    observed = np.arange(len(held)), held.levels()
    for variance in _VARIANCES:
        predicted = [changed(x, *usual, variance).distribution(pairs, threads) for x in summaries]
        likelihoods.append(np.log(np.mean(predicted, axis=0)[observed] + 1e-6).sum())
    weights = np.exp((likelihoods - np.max(likelihoods)) / _DEPENDENCE)
    variance = float(np.average(_VARIANCES, weights=weights))

    # Each correction's part of the predictions is what they lose without it.
    probes = [(0, 1, 1), (0.1, 1, 1), (0, 0, 1), (0, 1, 0)]
    parts, errors = [], held.rows.stars.astype(float)
    for model in summaries:
        versions = [changed(model, *terms, variance) for terms in probes]
        whole, shifted, unbiased, unfactored = (each.score(pairs, threads) for each in versions)
        parts.append([(shifted - whole) / 0.1, whole - unbiased, whole - unfactored])
        errors -= whole / 2
    found = []
    for term, first, second in zip(_CORRECTIONS, *parts, strict=True):
        excess = _slopes(errors, term, first, second, pairs, domain_count)
        errors -= excess[pairs.domain] * (first + second) / 2
        found.append(np.clip(term.plain + excess, *term.limits))
    return np.column_stack([*found, np.full(domain_count, variance)])


def corrected(model: Posterior, sampler: Sampler, terms: Array) -> Posterior:
    """The model with the terms of ``calibrate`` for its cold-start users."""
    offsets, bias_slopes, factor_slopes, variances = terms.T
    effects = sampler.items.partner_weights(model.domains, model.factors)
    effects[:, 0] *= bias_slopes - 1
    effects[:, 1:] *= (bias_slopes - factor_slopes)[:, None]
    centres = sampler.users.typical_traits(model.factors)
    parts = centres, effects, offsets, 1 - factor_slopes, variances
    correction = posterior.ColdStartCorrection(*(x.astype(np.float32, order="C") for x in parts))
    return replace(model, users=replace(model.users, carry_over=correction))


def _slopes(
    errors: Array, term: _TermPrior, first: Floats, second: Floats, pairs: Pairs, domain_count: int
) -> Doubles:
    """By domain, how far the slope on a part of the predictions exceeds the plain one."""

    def by_domain(values: Array) -> Array:
        return np.bincount(pairs.domain, values, domain_count)

    part, spared = (first + second) / 2, _NOISE_SPARED * np.square((first - second) / 2)
    signal = np.maximum(by_domain(part**2 - spared), 0)
    products = by_domain(part * errors + term.plain * spared)
    # One user's errors go together, so the sampling variance is taken over users.
    variance = by_domain(part * errors * np.bincount(pairs.user, part * errors)[pairs.user])
    weights = signal / np.maximum(variance, by_domain(part**2) * errors.var() + 1e-30)
    precisions, weighted = weights * signal, weights * products
    pooling, prior = 1 / (1 + precisions * term.domain_spread**2), term.prior_spread**-2
    expected = term.prior_mean - term.plain
    common = (weighted @ pooling + expected * prior) / (precisions @ pooling + prior)
    return (weighted * term.domain_spread**2 + common) * pooling
