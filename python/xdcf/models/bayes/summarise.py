"""From a finished chain to the posterior that is kept."""

from dataclasses import replace

import numpy as np

from xdcf.arrays import Domains, Doubles, Floats, embed
from xdcf.data.index import Index
from xdcf.models.bayes.chain import DomainTerms
from xdcf.models.bayes.features import FeatureMap
from xdcf.models.bayes.population import Population
from xdcf.models.bayes.posterior import Posterior
from xdcf.models.bayes.priors import Habits
from xdcf.models.bayes.sampler import Sampler
from xdcf.models.bayes.summary import Deviations, RowPrior, Summary


def summarise(sampler: Sampler, index: Index) -> Posterior:
    sweep = sampler.sweep
    domains = sampler.chain.domains.with_coefficients(sampler.kept["coefficients"])
    domains = domains.with_log_gaps(sampler.kept["log_gaps"])
    users, user_shift = _summary(sampler, sampler.users, domains, index.users.home)
    items, item_shift = _summary(sampler, sampler.items, domains, index.items.home)
    users, items = sampler.probes.without_drift(users, items)
    return Posterior(
        factors=sweep.factors,
        styles=sweep.styles,
        sweeps=sweep.number,
        seed=sweep.seed,
        domains=replace(domains, locations=domains.locations + user_shift + item_shift),
        users=users,
        items=items,
        correlation=_correlation(sampler, domains),
        habits=_habits(sampler, domains),
    )


def _summary(
    sampler: Sampler, population: Population, domains: DomainTerms, homes: Domains
) -> tuple[Summary, Floats]:
    """The rows' summary, and the mean deviation that they hand to each domain's location."""
    tally, design, slots = population.tally, population.design, population.slots
    of_users, count, width = population is sampler.users, len(design.unknown), tally.traits.shape[1]
    learned = np.stack([prior.kept["coefficients"] for prior in population.priors])
    coefficients = np.stack([embed(each, design.features.shape[1], width) for each in learned])
    unknown = np.einsum("df,dft->dt", design.unknown, coefficients[population.prior_of_domain])

    covariance, factors = population.pooled("covariance"), slice(1, sampler.sweep.factors + 1)
    bias_scale = sampler.shares @ np.square(domains.loadings(of_users))
    prior_variance = bias_scale * covariance[0, 0]
    prior_variance += covariance.diagonal()[factors] @ tally.other_variances[factors]
    variances = np.where(
        population.rated, tally.mean(tally.row_spreads) * bias_scale, prior_variance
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
            population.kept["deviation_variances"]
            + np.square(population.kept["count_slopes"]) * busyness
        )

    traits = np.concatenate([tally.traits, unknown])
    traits[:-count] /= tally.count
    # Only users keep their profiles' map: the items' would hold a second row for every user.
    bases = np.tile(coefficients[0, 0], (count, 1)) if of_users else unknown
    feature_map = None
    if population.features is not None:
        feature_map = _feature_map(population, learned, width)
        rows, unrated = np.arange(len(homes)), np.flatnonzero(~population.rated)
        effects = feature_map.effects(population.features, rows, homes, sampler.threads)
        traits[unrated] = unknown[homes[unrated]] + effects[unrated]
        bases = np.concatenate([bases[homes] + effects, bases])
    profiles = design.profiles_to_traits(learned[0], width, sampler.threads) if of_users else None
    prior = RowPrior(
        bases=bases,
        profiles=profiles,
        precision=embed(np.linalg.inv(covariance), width, width),
        count_slopes=population.kept["count_slopes"].astype(np.float32),
        count_centres=population.count_centres,
        other_means=tally.other_means,
        other_variances=tally.other_variances,
        features=feature_map,
    )
    variances = np.pad(variances, (0, count), constant_values=prior_variance).astype(np.float32)
    return Summary(traits, variances, deviations, absent.astype(np.float32), prior), shift


def _feature_map(population: Population, coefficients: Doubles, width: int) -> FeatureMap:
    assert population.features is not None
    scales, priors = population.design.scales, population.priors
    first = len(scales) - sum(part.shape[1] for part in population.features.numbers)
    by_number = [
        embed((scales[:, None] * each)[first:], len(scales) - first, width) for each in coefficients
    ]
    by_term = np.zeros((len(priors), len(population.features.term_columns), width), np.float32)
    typical = np.zeros((len(priors), width), np.float32)
    for at, prior in enumerate(priors):
        if prior.terms is not None:
            by_term[at] = prior.kept["by_term"]
            typical[at] = prior.terms.typical(by_term[at])
    return FeatureMap(population.prior_of_domain, by_term, np.stack(by_number), typical)


def typical_partners(
    partners: Population, domains: DomainTerms, factors: int, of_users: bool
) -> Doubles:
    """By domain, the weights on a row's bias and factors of its liking for a typical partner."""
    weights = partners.typical_traits(factors) * domains.factor_scales[:, None]
    weights[:, 0] = domains.loadings(of_users)
    return weights


def _correlation(sampler: Sampler, domains: DomainTerms) -> Doubles:
    """Between two domains, of a shared row's liking for each one's typical partner."""
    count, size = len(sampler.shares), sampler.sweep.factors + 1
    own, other = sampler.users, sampler.items
    if not own.deviates:
        own, other = other, own
    if not own.deviates:
        return np.eye(count)
    typical = typical_partners(other, domains, size - 1, own is sampler.users)
    covariance = typical @ own.pooled("moments")[:size, :size] @ typical.T
    covariance += np.diag(own.kept["deviation_variances"])
    spreads = np.sqrt(covariance.diagonal())
    return covariance / spreads / spreads[:, None]


def _habits(sampler: Sampler, domains: DomainTerms) -> Habits:
    """Those of the largest domain."""
    domain, factors = sampler.shares.argmax(), sampler.sweep.factors
    first = factors + 2 + domains.style_starts[domain]
    styles = np.arange(first, first + domains.level_counts[domain] - 2)
    user, item = sampler.users.pooled("mean"), sampler.items.pooled("mean")
    unit = np.exp((user[factors + 1] + item[factors + 1]) / 2)

    cuts = np.append(0, np.cumsum(domains.gaps[domain, : len(styles)] * np.exp(user[styles])))
    terms = [1, user[0], item[0], user[1 : factors + 1] @ item[1 : factors + 1]]
    cuts -= cuts @ domains.anchors[domain, : len(cuts)] + domains.coefficients()[domain] @ terms

    def covariance(population: Population, places: list[int]) -> Doubles:
        scales = np.ones(len(places))
        scales[0] = unit * domains.loadings(population is sampler.users)[domain]
        found = population.pooled("moments")[np.ix_(places, places)] * np.outer(scales, scales)
        if population.deviates:
            found[0, 0] += unit**2 * population.kept["deviation_variances"][domain]
        return found + 1e-3 * np.eye(len(places))

    shared = [0, factors + 1]
    return Habits(
        unit * cuts,
        covariance(sampler.users, [*shared, *styles]),
        covariance(sampler.items, shared),
    )
