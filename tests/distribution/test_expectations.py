"""Integrals in the cases that defeat a fixed rule, against closed forms."""

import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from condflow import Distribution
from condflow.densities.gaussian_mixture import GaussianMixture
from condflow.densities.univariate_flow import FlowDensity
from condflow.distribution.density import Univariate
from condflow.flows import Chain, Tail, tail
from tests.densities.examples import flow, gaussians, mixture


class Frozen(Univariate):
    """One row of a SciPy distribution, with no closed forms."""

    def __init__(self, law, n=1):
        self.law, self.n = law, n
        self.step = float(hasattr(law.dist, "pmf"))

    def __len__(self):
        return self.n

    def take(self, rows):
        return Frozen(self.law, len(np.arange(self.n)[rows]))

    def snap(self, y):
        return np.rint(y) if self.step else y

    def logpdf(self, y):
        return (self.law.logpmf if self.step else self.law.logpdf)(y) + np.zeros(self.n)

    def logcdf(self, y):
        return self.law.logcdf(y) + np.zeros(self.n)

    def logsf(self, y):
        return self.law.logsf(y) + np.zeros(self.n)

    def quantile(self, z):
        level = special.ndtr(-np.abs(z))
        if self.step:  # SciPy's discrete quantiles give up before the far tails
            level = np.maximum(level, 1e-15)
        return np.where(z < 0, self.law.ppf(level), self.law.isf(level)) + np.zeros(self.n)


def heavy(left, right):
    """A tail flow with these two tail indices."""
    roots = (np.full((1, 1, 1, 1), index**-0.5) for index in (left, right))
    return FlowDensity(Chain((Tail(),), 1), (tail.Parameters(*roots),), np.zeros((1, 1)), 1)


@pytest.mark.parametrize(
    "law",
    [
        stats.lognorm(1.5),
        stats.gamma(1.0, scale=1e6),
        stats.uniform(3, 2),
        stats.pareto(4.3),
        stats.t(4.5, loc=1e9),
        stats.poisson(0.3),
        stats.poisson(12),
        stats.nbinom(2, 0.01),
        stats.binom(10**8, 0.3),
    ],
    ids=lambda law: f"{law.dist.name}{law.args}",
)
def test_moments_match_closed_forms(law):
    dist, (mean, var, skewness, kurtosis) = Distribution.of(Frozen(law)), law.stats("mvsk")
    assert_allclose(dist.mean(), mean, rtol=0, atol=1e-4 * var**0.5)
    assert_allclose(dist.var(), var, rtol=1e-4)
    assert_allclose([dist.skewness(), dist.kurtosis()], [[skewness], [kurtosis]], 3e-4, atol=3e-4)


@pytest.mark.parametrize("law", [stats.lognorm(1.5), stats.cauchy(), stats.poisson(12)])
def test_entropy(law):
    assert_allclose(Distribution.of(Frozen(law)).entropy(), law.entropy(), atol=1e-4)


def test_a_mean_that_barely_exists():
    dist = Distribution.of(Frozen(stats.pareto(1.05)))
    assert_allclose(dist.mean(), 21, rtol=1e-4)
    assert_allclose(dist.expected_shortfall(0.99, tail="upper"), 21 * dist.isf(0.01), rtol=1e-4)
    assert_array_equal([dist.var(), dist.skewness()], [[np.inf], [np.nan]])

    def side(lam):
        def term(z):
            return np.sqrt(-np.expm1(-lam * z * z) / lam) * np.exp((lam - 1) * z * z / 2)

        return integrate.quad(term, 0, np.inf)[0] / np.sqrt(2 * np.pi)

    assert_allclose(Distribution.of(heavy(9, 1.05)).mean(), side(1 / 1.05) - side(1 / 9), rtol=1e-4)


def test_moments_that_do_not_exist():
    cauchy = Distribution.of(Frozen(stats.cauchy()))
    assert np.isnan(cauchy.mean())
    assert cauchy.expected_shortfall(0.9, tail="lower") == -np.inf
    assert_allclose(cauchy.crps(0), np.log(4) / np.pi, rtol=1e-4)
    assert Distribution.of(heavy(0.9, 5)).mean() == -np.inf
    assert Distribution.of(heavy(0.4, 5)).crps(0) == np.inf
    assert Distribution.of(heavy(9, 2)).var() == np.inf
    assert np.isfinite(Distribution.of(heavy(9, 2.1)).var())
    assert Distribution.of(heavy(2.5, 9)).skewness() == -np.inf
    assert Distribution.of(heavy(3.9, 9)).kurtosis() == np.inf


@pytest.mark.parametrize("weights", [[0.5, 0.499, 0.001], [0.01, 0.9, 0.09]])
def test_sharp_modes_far_apart(weights):
    density = gaussians(weights, [-1e3, 0, 1e4], [1e-3, 1, 1e-2])._chunks.first
    y, spread = np.array([[-1e3], [7.0], [1e6]]), density.central_moment(2) ** 0.5
    with np.errstate(all="ignore"):
        assert_allclose(Univariate.mean(density), density.mean(), atol=1e-4 * spread[0])
        assert_allclose(Univariate.central_moment(density, 2), spread**2, rtol=1e-4)
        assert_allclose(Univariate.crps(density, y), GaussianMixture.crps(density, y), rtol=1e-4)
        assert_allclose(Univariate.excess(density, y, 1), density.excess(y, 1), rtol=1e-4)


def test_crps_of_counts_between_and_beyond_the_cells():
    y = np.array([-3.0, 0.0, 2.5, 12.0, 80.0])
    dist = Distribution.of(Frozen(stats.poisson(12)))
    assert_allclose(dist.crps(y), scoringrules.crps_poisson(y, 12.0), rtol=1e-6)


@pytest.mark.parametrize("make", [flow, mixture])
def test_expect_finds_jumps_and_takes_arguments_by_row(make):
    dist = Distribution.of(make())
    strikes = dist.ppf([0.1, 0.5, 0.97])
    assert_allclose(dist.expect(lambda y, k: y > k, strikes), [0.9, 0.5, 0.03], rtol=3e-4)
    assert_allclose(
        dist.expect(lambda y, k: np.maximum(y - k, 0), dist.isf(0.1)) / 0.1 + dist.isf(0.1),
        dist.expected_shortfall(0.9, tail="upper"),
        rtol=3e-4,
    )


def test_shortfall_far_out():
    dist, level = Distribution.of(Frozen(stats.expon())), 1 - 1e-13
    assert_allclose(dist.expected_shortfall(level, tail="upper") - dist.ppf(level), 1, rtol=1e-4)
