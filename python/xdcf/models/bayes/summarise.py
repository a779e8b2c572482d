"""From a finished chain to the posterior that is kept."""

from dataclasses import replace

import numpy as np

from xdcf import _core
from xdcf.arrays import Doubles, Floats, embed
from xdcf.models.bayes.chain import DomainTerms
from xdcf.models.bayes.population import Population
from xdcf.models.bayes.posterior import Deviations, Posterior, RowPrior, Summary
from xdcf.models.bayes.priors import Habits
from xdcf.models.bayes.sampler import Sampler


def summarise(sampler: Sampler, has_features: tuple[bool, bool]) -> Posterior:
    sweep, kept = sampler.sweep, sampler.users.tally.count
    domains = sampler.chain.domains.with_coefficients(sampler.sums["coefficients"] / kept)
    domains = domains.with_log_gaps(sampler.sums["log_gaps"] / kept)
    (users, user_shift), (items, item_shift) = (
        _summary(sampler, population, domains, given)
        for population, given in zip((sampler.users, sampler.items), has_features, strict=True)
    )
    users, items = sampler.probes.without_drift(users, items)
    return Posterior(
        factors=sweep.factors,
        styles=sweep.styles,
        sweeps=sweep.number + 1,
        seed=sweep.seed,
        domains=replace(domains, locations=domains.locations + user_shift + item_shift),
        users=users,
        items=items,
        correlation=_correlation(sampler, domains),
        habits=_habits(sampler, domains),
    )


def _mean(population: Population, name: str) -> Doubles:
    return population.sums[name] / population.tally.count


def _summary(
    sampler: Sampler, population: Population, domains: DomainTerms, has_features: bool
) -> tuple[Summary, Floats]:
    """The rows' summary, and the mean deviation that they hand to each domain's location."""
    tally, design, slots, threads = (
        population.tally,
        population.design,
        population.slots,
        sampler.threads,
    )
    of_users, count, width = population is sampler.users, len(design.unknown), tally.traits.shape[1]
    covariance, learned = _mean(population, "covariance"), _mean(population, "coefficients")
    coefficients = np.stack([embed(each, design.features.shape[1], width) for each in learned])
    unknown = np.einsum("df,dft->dt", design.unknown, coefficients[population.prior_of])

    factors = slice(1, sampler.sweep.factors + 1)
    bias_scale = sampler.shares @ np.square(domains.loadings(of_users))
    prior_variance = (
        bias_scale * covariance[0, 0]
        + covariance.diagonal()[factors] @ tally.other_variances[factors]
    )
    variances = np.where(
        population.rated, tally.row_spreads * (bias_scale / tally.count), prior_variance
    )

    deviations, absent, shift = None, np.zeros(count), np.zeros(count, np.float32)
    if population.deviates:
        # A user's next rating is more likely a busy user's, so the absent get the ratings' mean.
        means = tally.mean(tally.deviations)
        shift = slots.mean_by_domain(means, count).astype(np.float32)
        starts = np.pad(slots.starts, (0, count), "edge")
        deviations = Deviations(
            starts, slots.domains, means - shift[slots.domains], tally.mean(tally.slot_spreads)
        )
        # How busy they will be there is not known either.
        busyness = slots.mean_by_domain(np.square(population.covariates), count)
        absent = (
            _mean(population, "deviation_variances")
            + np.square(_mean(population, "count_slopes")) * busyness
        )

    # Only users keep their profiles' map: the items' would hold a second row for every user.
    bases = np.tile(coefficients[0, 0], (count, 1)) if of_users else unknown
    if has_features and of_users:
        bases = np.concatenate([design.without_profiles(coefficients[0], threads), bases])
    elif has_features:
        parts = zip(population.regressions, coefficients, strict=True)
        own = [_core.product(each.features, matrix, threads) for each, matrix in parts]
        bases = np.concatenate([population.gathered(own), bases])
    prior = RowPrior(
        bases=bases,
        profiles=design.profiles_to_traits(learned[0], width, threads) if of_users else None,
        precision=embed(np.linalg.inv(covariance), width, width),
        count_slopes=_mean(population, "count_slopes").astype(np.float32),
        count_centres=population.count_centres,
        other_means=tally.other_means,
        other_variances=tally.other_variances,
    )
    traits = np.concatenate([tally.traits, unknown])
    traits[:-count] /= tally.count
    variances = np.pad(variances, (0, count), constant_values=prior_variance).astype(np.float32)
    return Summary(traits, variances, deviations, absent.astype(np.float32), prior), shift


def _correlation(sampler: Sampler, domains: DomainTerms) -> Doubles:
    """Between two domains, of a shared row's liking for each one's typical partner."""
    count, size = len(sampler.shares), sampler.sweep.factors + 1
    own, other = sampler.users, sampler.items
    if not own.deviates:
        own, other = other, own
    if not own.deviates:
        return np.eye(count)
    partners = other.tally.traits[other.slots.rows, :size] / other.tally.count
    typical = np.stack([other.slots.mean_by_domain(column, count) for column in partners.T], axis=1)
    typical *= domains.factor_scales[:, None]
    typical[:, 0] = domains.loadings(own is sampler.users)
    covariance = typical @ _mean(own, "moments")[:size, :size] @ typical.T
    covariance += np.diag(_mean(own, "deviation_variances"))
    spreads = np.sqrt(covariance.diagonal())
    return covariance / spreads / spreads[:, None]


def _habits(sampler: Sampler, domains: DomainTerms) -> Habits:
    """Those of the largest domain."""
    domain, factors = sampler.shares.argmax(), sampler.sweep.factors
    first = factors + 2 + domains.style_starts[domain]
    styles = np.arange(first, first + domains.level_counts[domain] - 2)
    user, item = _mean(sampler.users, "mean"), _mean(sampler.items, "mean")
    unit = np.exp((user[factors + 1] + item[factors + 1]) / 2)

    cuts = np.append(0, np.cumsum(domains.gaps[domain, : len(styles)] * np.exp(user[styles])))
    terms = [1, user[0], item[0], user[1 : factors + 1] @ item[1 : factors + 1]]
    cuts -= cuts @ domains.anchors[domain, : len(cuts)] + domains.coefficients()[domain] @ terms

    def covariance(population: Population, places: list[int]) -> Doubles:
        scales = np.ones(len(places))
        scales[0] = unit * domains.loadings(population is sampler.users)[domain]
        found = _mean(population, "moments")[np.ix_(places, places)] * np.outer(scales, scales)
        if population.deviates:
            found[0, 0] += unit**2 * _mean(population, "deviation_variances")[domain]
        return found + 1e-3 * np.eye(len(places))

    shared = [0, factors + 1]
    return Habits(
        unit * cuts,
        covariance(sampler.users, [*shared, *styles]),
        covariance(sampler.items, shared),
    )
