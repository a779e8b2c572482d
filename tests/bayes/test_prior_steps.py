"""The steps for domains and learned priors, each against its conditional, and all together."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from tests.bayes.twin import (
    ODDS,
    ROLES,
    Case,
    assert_standard_normal,
    assert_uniform,
    usual_priors,
    whiten,
)
from xdcf import _core
from xdcf.arrays import zero_padded
from xdcf.models.bayes.population import Regression
from xdcf.models.bayes.priors import TraitPrior
from xdcf.models.bayes.sampler import DomainSteps

# The fixed parts of the priors.
RIDGE_MEAN, DEVIATION_SHAPE, SLOPE_SPREAD = 4.0, 2.0, 0.1


def steps_for(case, priors, rng):
    """The steps tune their proposals on the chain's start, which must not be the truth."""
    histograms = np.zeros(priors.domains.gaps.shape)
    np.add.at(histograms, (case.domain, case.levels), 1)
    truth, case.chain.domains = case.chain.domains, priors.domains
    steps = DomainSteps(case.chain, case.sweep, priors, histograms, 1)
    steps.rng, case.chain.domains = rng, truth
    return steps


def test_gaps_settle_into_their_conditional():
    case, priors = Case.random(0, 4, 4, 0.9, [4] * 1500), usual_priors([4] * 1500, 2)
    steps = steps_for(case, priors, np.random.default_rng(0))
    case.chain.domains = replace(case.chain.domains, gaps=priors.domains.gaps)
    for _ in range(40):
        steps.move_gaps()
    # So many gaps leave no doubt about the shift that they share.
    away = (case.chain.domains.log_gaps() - priors.domains.log_gaps())[:, :2]
    away, moves = away - away.mean(), np.linspace(-1.45, 1.45, 30)
    for gap, unit in enumerate(np.eye(4)[:2]):
        heights = [
            np.bincount(
                case.domain,
                case.log_likelihoods(gaps=case.chain.domains.gaps * np.exp(move * unit)),
            )
            - 0.5 * ((away[:, gap] + move) / priors.gap_spread) ** 2
            for move in moves
        ]
        assert_uniform(softmax(heights, axis=0)[moves < 0].sum(axis=0))


def test_coefficients_are_drawn_from_their_regression():
    case, priors = Case.random(1, 6, 5, 0.6), usual_priors((5, 3), 2)
    steps, start = steps_for(case, priors, np.random.default_rng(0)), case.chain.domains
    moments = _core.draw_latents(*case.next_sweep(), True, None, 1)
    terms, spreads = case.terms(), priors.coefficient_spreads
    targets = (
        case.latents() - case.means() + (terms * start.coefficients()[case.domain]).sum(axis=1)
    )
    weighted = [terms.T * (case.precisions() * (case.domain == domain)) for domain in range(2)]
    usual, innovations = priors.domains.coefficients(), []
    for _ in range(2000):
        case.chain.domains = start
        steps.draw_coefficients(moments)
        shift = (steps.centres - usual)[0] - (start.coefficients() - usual).sum(axis=0) / 3
        found = [shift * np.sqrt(3) / spreads]
        for domain, drawn in enumerate(case.chain.domains.coefficients()):
            precision = weighted[domain] @ terms + np.diag(spreads**-2)
            pull = weighted[domain] @ targets + steps.centres[domain] / spreads**2
            found.append(whiten(drawn, np.linalg.solve(precision, pull), precision))
        innovations.append(found)
    assert_standard_normal(np.array(innovations))


@pytest.mark.parametrize("of_users", ROLES, ids=["users", "items"])
def test_deviation_terms_are_drawn_with_the_effects_held_still(of_users):
    case, priors = Case.random(2, 7, 7, 0.4), usual_priors((5, 3), 2)
    rng, own, domain = (
        np.random.default_rng(0),
        case.chain.state(of_users),
        case.slot_domain[of_users],
    )
    covariates, slopes = rng.standard_normal(len(domain), np.float32), np.array([0.15, -0.2])
    own.deviation_means[:] = slopes[domain] * covariates
    steps, start, old, means = (
        steps_for(case, priors, rng),
        case.chain.domains,
        deepcopy(own),
        case.means(),
    )

    design = np.column_stack(
        [np.ones(len(domain)), own.traits[case.slot_row[of_users], 0], covariates]
    )
    places = [0, 1 if of_users else 2]
    effects = (design[:, :2] * start.coefficients()[domain][:, places]).sum(axis=1) + own.deviations
    prior = np.r_[priors.coefficient_spreads[places], SLOPE_SPREAD] ** -2
    innovations, precisions = [], []
    for _ in range(1000):
        case.chain.domains, own.deviations[:] = start, old.deviations
        own.deviation_means[:] = old.deviation_means
        new_slopes = steps.draw_deviation_terms(of_users, covariates, slopes)
        drawn = np.column_stack([case.chain.domains.coefficients()[:, places], new_slopes])
        precisions.append(own.deviation_precisions)
        for each in range(2):
            weighted = design.T * (own.deviation_precisions[each] * (domain == each))
            precision = weighted @ design + np.diag(prior)
            pull = weighted @ effects + prior * np.r_[steps.centres[each, places], 0]
            innovations.append(whiten(drawn[each], np.linalg.solve(precision, pull), precision))
    assert_allclose(case.means(), means, atol=1e-5)
    assert_allclose(own.deviation_means, new_slopes[domain] * covariates, atol=1e-6)
    assert_standard_normal(innovations)
    squares = np.bincount(domain, (old.deviations - old.deviation_means) ** 2)
    rate = DEVIATION_SHAPE * priors.deviation**2 + squares / 2
    assert_uniform(stats.gamma.cdf(precisions * rate, DEVIATION_SHAPE + np.bincount(domain) / 2))


def test_the_regression_draws_from_its_conjugate_posterior():
    rng, groups = np.random.default_rng(3), np.array([0, 1, 1, 2], np.int32)
    rated, ridges = np.arange(12) < 9, np.array([0.5, 3.0, 9.0])
    features, traits = rng.normal(size=(12, 4)), rng.normal(size=(12, 3)) * rated[:, None]
    prior = TraitPrior(0.3 * np.eye(3) + 0.1, 5)
    regression = Regression(zero_padded(features, 12, 8), groups, rated, prior, 1)

    x, y = features[rated], traits[rated]
    precision = x.T @ x + np.diag(ridges[groups])
    mean = np.linalg.solve(precision, x.T @ y)
    freedom, covariance, innovations = 5 + 3 + 1 + 9 + 4, 0.5 * np.eye(3) + 0.2, []
    for _ in range(2000):
        old = regression.coefficients
        regression.ridges, regression.covariance = ridges, covariance
        regression.draw(zero_padded(traits, 12, 8), rng, -0.6)
        drawn, inverse = regression.coefficients, np.linalg.inv(regression.covariance)
        fresh = mean + (drawn - mean + 0.6 * (old - mean)) / 0.8
        scaled = whiten(fresh, mean, precision) @ np.linalg.cholesky(np.linalg.inv(covariance))
        errors = np.vstack([y - x @ drawn, np.sqrt(ridges[groups, None]) * drawn])
        scatter_root = np.linalg.cholesky(5 * prior.covariance + errors.T @ errors)
        # Bartlett: this factor holds roots of chi-squares on its diagonal, and normals below.
        factor = np.linalg.cholesky(scatter_root.T @ inverse @ scatter_root)
        sizes = np.bincount(groups, (drawn @ inverse * drawn).sum(axis=1))
        innovations.append(
            (
                factor.diagonal() ** 2,
                regression.ridges * (1 / RIDGE_MEAN + sizes / 2),
                factor[np.tril_indices(3, -1)],
                scaled.ravel(),
            )
        )
    squares, gammas, *normals = map(np.array, zip(*innovations, strict=True))
    ranks = [
        stats.chi2.cdf(squares, freedom - np.arange(3)),
        stats.gamma.cdf(gammas, 1 + 1.5 * np.bincount(groups)),
    ]
    assert_standard_normal(np.hstack([stats.norm.ppf(np.hstack(ranks)), *normals]))

    means, row_precision = regression.prior_of_rows(8)
    assert_allclose(means, zero_padded(features @ regression.coefficients, 12, 8), atol=1e-5)
    assert_allclose(row_precision, zero_padded(inverse, 8, 8), rtol=1e-5)


class World:
    """Every parameter drawn from its prior, and ratings drawn from those."""

    def __init__(self, seed, priors):
        rng, usual = np.random.default_rng(seed), priors.domains
        shifts = rng.normal(0, priors.coefficient_spreads, (3, 4))
        domains = usual.with_coefficients(usual.coefficients() + shifts[0] + shifts[1:])
        gap_shifts = priors.gap_spread * (rng.normal() + rng.normal(size=usual.gaps.shape))
        domains = domains.with_log_gaps(usual.log_gaps() + gap_shifts)
        self.rng, self.case = rng, Case(rng.random((8, 2, 6)) < 0.5, domains, 2, seed)
        self.regressions, self.covariates, self.slopes = {}, {}, {}
        for of_users, prior in zip(ROLES, (priors.users, priors.items), strict=True):
            self.draw_state(of_users, prior, priors.deviation)
        self.case.draw_ratings(rng)
        self.steps = steps_for(self.case, priors, rng)

    def draw_state(self, of_users, prior, deviation):
        rng, case = self.rng, self.case
        count, size, domain = case.count[of_users], case.size[of_users], case.slot_domain[of_users]
        features, groups = rng.normal(0, 0.3, (count, 3)), np.array([0, 1, 1], np.int32)
        rated = np.bincount(case.row[of_users], minlength=count) > 0
        truth = self.regressions[of_users] = Regression(
            zero_padded(features, count, 8), groups, rated, prior, 1
        )
        truth.ridges = rng.exponential(RIDGE_MEAN, 2)
        # An inverse Wishart, by its definition.
        spread = np.linalg.cholesky(np.linalg.inv(prior.weight * prior.covariance))
        draws = spread @ rng.standard_normal((size, prior.weight + size + 1))
        truth.covariance = np.linalg.inv(draws @ draws.T)
        truth.coefficients = rng.standard_normal((3, size)) @ np.linalg.cholesky(truth.covariance).T
        truth.coefficients /= np.sqrt(truth.ridges[groups, None])

        self.covariates[of_users] = rng.standard_normal(len(domain), np.float32)
        self.slopes[of_users] = rng.normal(0, SLOPE_SPREAD, 2)
        precisions = rng.gamma(DEVIATION_SHAPE, 1 / (DEVIATION_SHAPE * deviation**2), 2)
        expected = self.slopes[of_users][domain] * self.covariates[of_users]
        case.draw_state(
            rng, of_users, features @ truth.coefficients, truth.covariance, precisions, expected
        )

    def step(self):
        chain, sweep = self.case.next_sweep()
        self.steps.move_gaps()
        self.steps.draw_coefficients(_core.draw_latents(chain, sweep, True, None, 1))
        for of_users, regression in self.regressions.items():
            own = chain.state(of_users)
            _core.draw_rows(chain, sweep, of_users, None, 1)
            self.slopes[of_users] = self.steps.draw_deviation_terms(
                of_users, self.covariates[of_users], self.slopes[of_users]
            )
            regression.draw(own.traits, self.rng, -0.9)
            own.prior_means, own.prior_precision = regression.prior_of_rows(own.traits.shape[1])

    def statistics(self):
        case, usual = self.case, self.steps.priors.domains
        found = {"likelihood": [case.log_likelihoods().mean()]}

        def add(name, values):
            found[name], found[f"size of {name}"] = values.mean(axis=0), np.abs(values).mean(axis=0)

        add("coefficients", case.chain.domains.coefficients() - usual.coefficients())
        add("gaps", (case.chain.domains.log_gaps() - usual.log_gaps())[usual.gaps > 0, None])
        for of_users, name in zip(ROLES, ("users", "items"), strict=True):
            own, regression = case.chain.state(of_users), self.regressions[of_users]
            add(
                f"{name}' traits",
                (own.traits - own.prior_means)[case.row[of_users], : case.size[of_users]],
            )
            add(f"{name}' deviations", own.deviations[:, None])
            add(f"{name}' slopes", self.slopes[of_users][:, None])
            found[f"{name}' deviation precisions"] = np.log(own.deviation_precisions)
            found[f"{name}' ridges"] = np.log(regression.ridges)
            found[f"{name}' covariance"] = [np.linalg.slogdet(regression.covariance)[1]]
        return {
            (name, at): value for name, values in found.items() for at, value in enumerate(values)
        }


def test_whole_sweeps_keep_the_joint_distribution_of_parameters_and_ratings():
    """The truth is a draw from the posterior, so every later state must be one too.

    Any statistic then has the same mean before and after (Geweke, 2004; Gandy and Scott, 2020).
    """
    priors, changes = replace(usual_priors((4, 3), 2), deviation=0.4), []
    for seed in range(2000, 2300):
        world = World(seed, priors)
        before = world.statistics()
        for _ in range(8):
            world.step()
        changes.append([value - before[name] for name, value in world.statistics().items()])
    assert (np.array(changes) != 0).mean(axis=0).min() > 0.9, "every parameter must move"
    probabilities = stats.ttest_1samp(changes, 0).pvalue
    assert [name for name, p in zip(before, probabilities, strict=True) if not p > 1 / ODDS] == []
