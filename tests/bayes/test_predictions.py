"""The prediction kernel against SciPy's normal distribution."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from tests.bayes.twin import bounds, random_domains
from xdcf import _core
from xdcf.arrays import padded, starts_of, zero_padded
from xdcf.models.bayes.posterior import DomainDeviations, Summary

ROWS = 6


def random_summary(rng, size, domain_count, deviate):
    """A summary, and by row and domain its deviation and its variance."""
    shape = (ROWS + domain_count, domain_count)
    traits = zero_padded(rng.normal(0, 0.5, (shape[0], size)), shape[0], padded(size))
    variances, absent = rng.random(shape[0], np.float32), rng.random(domain_count, np.float32)
    if not deviate:
        summary = Summary(traits, variances, None, 0 * absent, None)
        return summary, np.zeros(shape), np.broadcast_to(variances[:, None], shape)
    present = (rng.random(shape) < 0.5) & (np.arange(shape[0]) < ROWS)[:, None]
    deviations, own = (
        rng.standard_normal(shape, np.float32) * present,
        rng.random(shape, np.float32),
    )
    domains = present.nonzero()[1].astype(np.int16)
    slots = DomainDeviations(
        starts_of(present.sum(axis=1)), domains, deviations[present], own[present]
    )
    summary = Summary(traits, variances, slots, absent, None)
    return summary, deviations, np.where(present, own, variances[:, None] + absent)


@given(
    st.integers(0, 10_000),
    st.lists(st.integers(2, 32), min_size=1, max_size=3),
    st.integers(0, 20),
    st.tuples(st.booleans(), st.booleans()),
)
def test_every_answer_follows_from_the_normal_distribution(seed, level_counts, factors, deviate):
    rng, count = np.random.default_rng(seed), len(level_counts)
    domains = random_domains(rng, level_counts)
    domain = rng.integers(0, count, 150, np.int16)
    codes = np.sort(rng.integers(-1, ROWS, 150, np.int32)), rng.integers(-1, ROWS, 150, np.int32)
    mean, doubt, summaries, traits = domains.locations[domain].astype(float), 0, [], []
    for of_users, styles in enumerate((domains.styles, 0)):
        summary, deviations, variances = random_summary(
            rng, factors + 2 + styles, count, deviate[of_users]
        )
        row = np.where(codes[of_users] < 0, ROWS + domain, codes[of_users])
        summaries.append(summary)
        traits.append(summary.traits[row].astype(float))
        mean += (
            domains.loadings(of_users == 0)[domain] * traits[of_users][:, 0]
            + deviations[row, domain]
        )
        doubt = doubt + variances[row, domain]
    user, item = traits
    products = user[:, 1 : factors + 1] * item[:, 1 : factors + 1]
    mean += domains.factor_scales[domain] * products.sum(axis=1)
    noise = np.exp(-user[:, factors + 1] - item[:, factors + 1])
    ends = bounds(domains, domain, user[:, factors + 2 :])

    def probabilities(mean, variance):
        return np.diff(norm.cdf(ends, mean[:, None], np.sqrt(variance)[:, None]), axis=1)

    model = SimpleNamespace(
        factors=factors,
        styles=domains.styles,
        domains=domains,
        users=summaries[0],
        items=summaries[1],
        hidden_taste=0.2,
    )
    values = rng.integers(0, 3, domains.gaps.shape).astype(np.float32)
    exact = probabilities(mean, noise + doubt)
    shifted = probabilities(mean - 1.3 * np.sqrt(doubt + 0.2 * noise), 0.8 * noise)
    for asked, distance, expected in [
        (None, np.nan, exact),
        (values, np.nan, (exact * values[domain]).sum(axis=1)),
        (values, -1.3, (shifted * values[domain]).sum(axis=1)),
    ]:
        found = _core.bayes_predict(model, *codes, domain, asked, distance, 1)
        assert_allclose(found.squeeze(), expected, atol=5e-5)
