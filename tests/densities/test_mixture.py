import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.densities.tabulated import spline_through_quantiles
from tests.densities.examples import mixture


@pytest.mark.parametrize("k", [5, 300])
def test_crps_matches_scoringrules(k):
    density, y = mixture(k=k), np.array([-1.0, 0.3, 40.0])
    expected = scoringrules.crps_mixnorm(y, density.means.T, density.scales.T, density.weights.T)
    assert_allclose(Distribution.of(density).crps(y), expected, rtol=1e-4)


@pytest.mark.parametrize("correlated", [False, True])
def test_joint_density_matches_scipy(correlated):
    density = mixture(n=1, d=3, correlated=correlated)
    factors = density.scales if correlated else density.scales[..., None] * np.eye(3)
    y = np.random.default_rng(0).normal(size=(5, 3))
    each = [
        stats.multivariate_normal(mean, factor @ factor.T).pdf(y)
        for mean, factor in zip(density.means[:, 0], factors[:, 0], strict=True)
    ]
    assert_allclose(Distribution.of(density).pdf(y), np.exp(density.log_weights[:, 0]) @ each)


@pytest.mark.parametrize("d", [1, 2])
def test_shared_components_may_have_no_weight(d):
    log_weights = np.array([[0.0, -np.inf], [-np.inf, 0.0], [-np.inf, -np.inf]])
    means = np.array([1.0, 5.0, 1e6]).reshape(3, 1, 1) + np.zeros(d)
    dist = Distribution.of(gaussian_mixture(log_weights, means, np.ones((3, 1, d))))
    for answer in (dist.mean(), dist.median(), dist.sample(4000, random_state=0).mean(axis=0)):
        assert_allclose(answer.reshape(2, d), [[1] * d, [5] * d], atol=0.06)


@pytest.mark.parametrize("d", [2, 8])
def test_sobol_points_meet_their_documented_tolerance(d):
    density = mixture(n=20, d=d, correlated=True)
    exact, levels = Distribution.of(density), np.linspace(0.01, 0.99, 50)[:, None]
    for j in range(d):
        tabulated = Distribution.of(spline_through_quantiles(density.points[..., j]))
        truth = exact.marginal(j)
        assert np.abs(truth.cdf(tabulated.ppf(levels)) - levels).max() < 0.02
        assert (np.abs(tabulated.mean() - truth.mean()) < 0.02 * truth.std()).all()
        assert_allclose(tabulated.std(), truth.std(), rtol=0.03)
        y = truth.sample(200, random_state=0)
        assert np.mean(truth.logpdf(y) - tabulated.logpdf(y)) < 0.02


@pytest.mark.parametrize("k", [5, 300])
def test_the_crps_of_shared_components_is_exact(k):
    rows, y = mixture(k=k), np.array([-1.0, 0.3, 40.0])
    means, scales = rows.means[:, :1], rows.scales[:, :1]
    dist = Distribution.of(gaussian_mixture(rows.log_weights, means, scales, shared=True))
    expected = scoringrules.crps_mixnorm(y, *np.broadcast_arrays(means.T, scales.T, rows.weights.T))
    assert_allclose(dist.crps(y), expected, rtol=1e-10)
    assert_allclose(dist[1].crps(y[1]), expected[1], rtol=1e-10)


@pytest.mark.parametrize("k", [3, 300])
def test_the_log_density_holds_where_the_density_underflows(k):
    density, y = mixture(k=k, n=1), np.array([0.0, 30.0, 100.0, 1e4])[:, None]
    each = stats.norm.logpdf(y, density.means.T, density.scales.T) + density.log_weights.T
    assert_allclose(Distribution.of(density).logpdf(y)[:, 0], logsumexp(each, axis=1), rtol=1e-13)
