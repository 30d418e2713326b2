import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from benchmarks.verdict import Counts
from condflow import Distribution
from condflow.simulators.base import normal
from condflow.simulators.families import Exponentiated, StudentDensity
from tests.contract import check_distribution
from tests.densities.examples import flow, mixture, observed

LEVELS = np.array([1e-5, 0.005, 0.2, 0.5, 0.9, 0.995, 1 - 1e-5])


@settings(max_examples=10)
@given(st.sampled_from([1, 2, 10, 3000]), st.integers(0, 99), st.sampled_from([1e-9, 1.0, 1e9]))
def test_gaussians_sum_to_a_gaussian(n, seed, unit):
    rng = np.random.default_rng(seed)
    means, scales = unit * rng.normal(1000, 5, n), unit * rng.lognormal(0, 1, n)
    weights = rng.normal(size=n)
    total = Distribution.of(normal(means, scales)).total(weights)
    truth = stats.norm(weights @ means, np.linalg.norm(weights * scales))
    assert_allclose(total.ppf(LEVELS), truth.ppf(LEVELS), atol=2e-3 * truth.std(), rtol=0)
    assert_allclose([total.mean()[0], total.var()[0]], truth.stats(), rtol=1e-6)


@pytest.mark.parametrize("n", [2, 2000])
def test_cauchy_rows_sum_to_a_cauchy_far_into_its_tails(n):
    scales = np.random.default_rng(0).lognormal(0, 1, n)
    total = Distribution.of(StudentDensity(np.zeros(n), scales, np.ones(n))).total()
    levels = np.array([1e-12, 1e-6, 1e-4, 0.005, 0.05, 0.25])
    truth = stats.cauchy(scale=scales.sum()).isf(levels)
    assert_allclose([total.isf(levels), -total.ppf(levels)], [truth, truth], rtol=5e-3)
    assert np.isnan(total.mean())
    assert total.expected_shortfall(0.9, tail="upper") == np.inf


@pytest.mark.parametrize(("n", "mean", "tolerance"), [(5, 0.7, 1e-7), (3000, 4.0, 1e-4)])
def test_counts_sum_to_counts(n, mean, tolerance):
    total = Distribution.of(Counts(np.full(n, mean), 2.0)).total()
    truth = stats.nbinom(2 * n, 2 / (2 + mean))
    values = truth.ppf(LEVELS)
    assert_allclose(total.cdf(values), truth.cdf(values), atol=tolerance)
    assert_allclose(total.pmf(values), truth.pmf(values), atol=tolerance)
    assert_allclose(total.ppf(LEVELS), values, atol=n > 5)
    assert_allclose([total.skewness()[0], total.kurtosis()[0]], truth.stats("sk"), rtol=1e-3)
    assert total.pmf(0.5) == total.cdf(-1) == total.ppf(0) == 0


def test_whole_weights_keep_counts_on_a_grid():
    total = Distribution.of(Counts(np.ones(2), 2.0)).total([4, -6])
    masses = stats.nbinom.pmf(np.arange(40), 2, 2 / 3)
    sums = np.subtract.outer(4 * np.arange(40), 6 * np.arange(40))
    values = np.arange(-30, 30)
    truth = [np.outer(masses, masses)[sums == value].sum() for value in values]
    assert_allclose(total.pmf(values), truth, atol=1e-6)


@pytest.mark.parametrize(
    "kind", [{}, {"lower": 0.0}, {"lower": 0.0, "spike": 1.0}, {"lower": 0.0, "step": 1.0}]
)
@pytest.mark.parametrize("weights", [np.ones(6), np.array([1.3, -0.7, 0.0, 2.9, 0.41, 1.0])])
def test_totals_of_flows_agree_with_a_simulation(kind, weights):
    dist = Distribution.of(observed(flow(n=6), scale=3.0, **kind))
    total, draws = dist.total(weights), dist.sample(100_000, random_state=0) @ weights
    at = np.quantile(draws, [0.005, 0.1, 0.5, 0.9, 0.995])
    shares = (draws[:, None] <= at).mean(axis=0)
    chance = 4 * np.sqrt(shares * (1 - shares) / len(draws))
    # Fractional weights give counts masses on no common grid, which are spread over a cell.
    cell = 0.005 * np.ptp(at) if "step" in kind and (weights % 1).any() else 0.0
    assert (total.cdf(at - cell) < shares + chance).all()
    assert (total.cdf(at + cell) > shares - chance).all()


def test_the_far_tail_of_flows_agrees_with_a_conditional_simulation():
    """Asmussen and Kroese's estimator sums the chances that each row is the largest."""
    dist = Distribution.of(observed(flow(n=10, size=1.0), lower=0.0))
    levels, draws = np.array([5e-3, 1e-4, 1e-7]), dist.sample(150_000, random_state=0)
    second, first = np.sort(draws, axis=1).T[-2:, :, None]
    largest, rest = np.where(draws == first, second, first), draws.sum(axis=1)[:, None] - draws
    found = [dist.sf(np.maximum(largest, x - rest)).mean(0).sum() for x in dist.total().isf(levels)]
    assert_allclose(found, levels, rtol=0.02)


def test_a_bound_is_no_false_mode():
    dist = Distribution.of(observed(normal(np.full(100, -1.5), np.ones(100)), lower=0.0))
    assert 0.5 < (dist.total().mode() / dist.total().median())[0] < 1


def test_the_chance_of_no_claim_at_all_is_a_mass():
    dist = Distribution.of(observed(normal(np.full(20, -1.5), np.ones(20)), lower=0.0))
    total, none = dist.total(), stats.norm.cdf(1.5) ** 20
    assert_allclose([total.pmf(0), total.cdf(0)], none)
    assert_array_equal(total.ppf([0, none - 1e-6]), 0)
    assert total.ppf(none + 1e-3) > 0 == total.cdf(-1e-9)
    assert_allclose(total.expect(lambda y: y), total.mean(), rtol=1e-3)


@pytest.mark.parametrize("mean", [-4.0, -40.0])
def test_claims_may_be_very_rare(mean):
    dist = Distribution.of(observed(normal(np.full(3, mean), np.ones(3)), lower=0.0))
    total = dist.total()
    assert_allclose(total.sf(0.5), 3 * stats.norm.sf(0.5 - mean), rtol=2e-3, atol=1e-300)
    assert total.median() == 0


def test_shortfall_of_heavy_tails_averages_the_quantiles_and_gives_the_mean():
    total = Distribution.of(Exponentiated(normal(np.zeros(50), np.full(50, 2.0)))).total()
    below = total.expected_shortfall(0.005, tail="lower")
    above = total.expected_shortfall(0.995, tail="upper")
    assert_allclose(0.995 * below + 0.005 * above, 50 * np.exp(2), rtol=1e-3)


def test_a_total_keeps_the_contract_and_can_be_pickled():
    total = Distribution.of(mixture(n=4)).total()
    check_distribution(total)
    assert pickle.loads(pickle.dumps(total)).ppf(0.9) == total.ppf(0.9)


@pytest.mark.parametrize(
    ("d", "weights", "message"),
    [
        (2, None, "marginal"),
        (1, [0, 0, 0], "not all zero"),
        (1, [1, np.inf, 1], "finite"),
        (1, [1, 2], "each of the 3 rows"),
    ],
)
def test_what_has_no_total_is_refused(d, weights, message):
    with pytest.raises(ValueError, match=message):
        Distribution.of(mixture(d=d)).total(weights)
