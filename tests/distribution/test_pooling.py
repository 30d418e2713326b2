import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from tests.densities.examples import flow, gaussians, mixture, observed


def test_pooled_gaussians_are_their_mixture():
    means, scales = np.array([[0.0, 99.0, 3.0, 10.0]]), np.array([[1.0, 1.0, 0.5, 2.0]])
    pool = Distribution.of(gaussian_mixture(np.zeros((1, 4)), means, scales)).pool([5, 0, 3, 2])
    same = gaussians([0.5, 0.3, 0.2], [0, 3, 10], [1, 0.5, 2])
    y, q = np.array([-np.inf, -60, 1, 9, np.inf]), np.array([0, 1e-30, 0.4, 0.99, 1])
    assert len(pool) == 1
    for ask in (
        lambda d: [d.logpdf(y), d.cdf(y), d.logsf(y), d.ppf(q), d.isf(q), d.crps(y)],
        lambda d: [d.mean(), d.var(), d.kurtosis(), d.entropy(), d.mode(), d.hdr().size],
        lambda d: d[[0, 0]].ppf([0.2, 0.7]),
    ):
        assert_allclose(ask(pool), ask(same), rtol=1e-4, atol=1e-12)


def test_many_rows_are_pooled_chunk_by_chunk():
    means = np.random.default_rng(0).normal(size=(1, 100_000))
    dist = Distribution(
        lambda rows: gaussian_mixture(0 * means[:, rows], means[:, rows], np.ones((1, 1))),
        means.size,
        names=["y"],
        floats_per_row=1000,
    )
    pool = dist.pool()
    assert_allclose(dist.cdf(pool.ppf(0.99)).mean(), 0.99, atol=1e-9)
    assert_allclose(pool.var(), 1 + means.var(), rtol=1e-4)


@pytest.mark.parametrize("step", [None, 1.0])
def test_quantiles_land_on_masses(step):
    dist = Distribution.of(observed(flow(n=20), step=step, lower=0.0))
    pool, zeros = dist.pool(), dist.pmf(0).mean()
    assert_allclose(pool.pmf(0), zeros)
    assert_array_equal(pool.ppf([0, zeros / 2, zeros - 1e-6]), 0)
    assert pool.ppf(zeros + 1e-6) > 0


def test_pooled_covariance_adds_the_spread_of_the_means():
    dist = Distribution.of(mixture(n=5, d=2, correlated=True))
    assert_allclose(dist.pool().cov()[0], dist.cov().mean(0) + np.cov(dist.mean().T, ddof=0))


def test_pooling_keeps_the_doubt_between_members():
    means = np.array([[0.0, 2.0], [4.0, 6.0]])
    halves = np.array([0.5, 0.5])
    dist = Distribution.of(gaussian_mixture(0 * means, means, 1 + 0 * means, member_weights=halves))
    assert_allclose(dist.pool().uncertainty(), [[2], [4]], rtol=1e-4)
