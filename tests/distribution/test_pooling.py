import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from tests.contract import check_distribution
from tests.densities.examples import flow, gaussians, mixture, observed

KINDS = [{}, {"lower": 0.0}, {"lower": 0.0, "step": 1.0}]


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


@settings(max_examples=8)
@given(st.lists(st.sampled_from("abc"), min_size=6, max_size=6), st.sampled_from(KINDS))
def test_each_group_is_pooled_as_its_rows_alone_would_be(labels, kind):
    dist, weights = Distribution.of(observed(flow(n=6), **kind)), np.arange(1.0, 7)
    pools, labels = dist.pool(weights, by=labels), np.array(labels)
    shares = (labels[:, None] == np.unique(labels)) * weights[:, None]
    shares /= shares.sum(axis=0)
    y, q = np.array([[-1.0], [0.0], [2.0]]), np.array([[0.1], [0.6], [0.999]])
    assert_allclose(pools.cdf(y), dist.cdf(y) @ shares, atol=1e-12)
    assert_allclose(pools.pdf(y), dist.pdf(y) @ shares, atol=1e-12)
    assert_allclose(pools.mean(), dist.mean() @ shares, atol=1e-6)
    for j, own in enumerate(shares.T):
        assert_allclose(pools.ppf(q)[:, j], dist.pool(own).ppf(q)[:, 0], atol=1e-7)


@pytest.mark.parametrize("d", [1, 2])
def test_groups_keep_the_contract(d):
    pools = Distribution.of(mixture(n=5, d=d)).pool(by=[2, 1, 2, 1, 2])
    check_distribution(pools, rows=1)
    order = [1, 0, 1, 1]
    assert_allclose(pools[order].ppf(0.3), pools.ppf(0.3)[order])
    assert_allclose(pools.crps(1.0), [pools[j].crps(1.0)[0] for j in range(2)], rtol=1e-4)
    draws = pools.sample(20_000, random_state=0)
    assert (np.abs(draws.mean(axis=0) - pools.mean()) < 0.03 * pools.std()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": ["a", "b"]}, "by"),
        ({"by": ["a", None, "b"]}, "by has a missing value in row 1"),
        ({"by": ["a", "b", "a"], "weights": [1, 0, 1]}, "group 'b' are all zero"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Distribution.of(flow()).pool(**options)


@pytest.mark.parametrize("kind", KINDS)
def test_bin_masses_are_the_expected_histogram(kind):
    dist, edges = Distribution.of(observed(flow(n=2), **kind)), [-1, 0, 1, 2.5, 3]
    counts = [np.histogram(own, edges)[0] for own in dist.sample(50_000, random_state=0).T]
    assert_allclose(dist.bin_masses(edges).T, np.divide(counts, 50_000), atol=0.008)
    assert_allclose(dist.bin_masses([-np.inf, *edges, np.inf]).sum(axis=0), 1)


def test_bin_masses_keep_their_digits_far_out_and_serve_several_targets():
    masses = gaussians([1.0], [0], [1]).bin_masses([-21, -20, 20, 21])[:, 0]
    assert_allclose(masses[[0, 2]], stats.norm.sf(20) - stats.norm.sf(21))
    joint = Distribution.of(mixture(d=2))
    assert_allclose(joint.bin_masses([0, 1])[0], joint.cdf(1.0) - joint.cdf(0.0))


@pytest.mark.parametrize("edges", [3, [1], [1, 1], [2, 1], [0, np.nan], [[0, 1]]])
def test_bad_edges_are_refused(edges):
    with pytest.raises(ValueError, match="rising numbers"):
        Distribution.of(flow()).bin_masses(edges)
