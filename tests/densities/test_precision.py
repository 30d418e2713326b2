"""Networks give their parameters in single precision, which some queries use for speed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

from condflow import Distribution
from condflow.densities.flow import flow_density
from condflow.flows import Affine, Spline, Tail, chain_of
from tests.densities.examples import DEFAULT, RADIAL, gaussians, observed

LEVELS = np.array([1e-30, 1e-6, 0.01, 0.3, 0.5, 0.95, 1 - 1e-6])[:, None]
STACKS = [DEFAULT, RADIAL, ["affine", "planar", "tail"], ["spline", "affine"]]


def pair(flows, seed=0, size=0.5, n=6, d=1, location=0.0, log_scale=0.0):
    """One distribution, from parameters in single and in double precision."""
    rng, chain = np.random.default_rng(seed), chain_of(flows, d)
    raw = size * (rng.normal(size=(chain.n_raw, 1, n)) + rng.normal(size=(chain.n_raw, 5, n)) / 2)
    raw[0], raw[1] = location + np.exp(log_scale) * raw[0], log_scale + raw[1]
    rest = 0.1 * rng.normal(size=(chain.n_shared, 5, 1)), rng.dirichlet(np.full(5, 5.0))
    raw, log_temperature = raw.astype(np.float32), 0.1 * rng.random((5, 1))
    return [
        Distribution.of(flow_density(chain, p, *rest, log_temperature))
        for p in (raw, raw.astype(float))
    ]


@given(st.sampled_from(STACKS), st.integers(0, 999), st.sampled_from([0.1, 0.5, 1.5]))
def test_quantiles_invert_the_cdf(flows, seed, size):
    dist = pair(flows, seed, size, n=40)[0]
    assert_allclose(dist.cdf(dist.ppf(LEVELS)) / LEVELS, 1, rtol=2e-8)


@pytest.mark.parametrize("apart", [3.0, 5.0, 5.5, 8.0])
@pytest.mark.parametrize("off", [0.0, 1e-8, -1e-7, 1e-6])
def test_a_quantile_between_two_modes_is_exact(apart, off):
    dist = gaussians([0.5, 0.5], [-apart, apart + 0.3], [1.0, 1.1])
    assert dist.cdf(dist.ppf(0.5 + off))[0] == pytest.approx(0.5 + off, abs=1e-10)


@pytest.mark.parametrize("flows", [*STACKS, [Affine(), Spline(bound=1.1)]], ids=str)
def test_the_density_is_exactly_the_slope_of_the_cdf(flows):
    dist = pair(flows, n=1)[0]
    y = np.linspace(*dist.interval(0.99), 100_001)
    mass = integrate.trapezoid(dist.pdf(y), y, axis=0)
    assert mass == pytest.approx(0.99, abs=1e-8)


@pytest.mark.parametrize("flows", [DEFAULT, RADIAL], ids=["default", "radial"])
@pytest.mark.parametrize(("location", "log_scale"), [(0.0, 0.0), (3.0, -11.0)])
def test_integrals_agree_with_double_precision(flows, location, log_scale):
    single, double = pair(flows, location=location, log_scale=log_scale)
    y = double.ppf(0.8)
    for query in (
        lambda dist: dist.mean(),
        lambda dist: dist.std(),
        lambda dist: dist.crps(y),
        lambda dist: dist.expected_shortfall(0.9, tail="lower"),
    ):
        assert (np.abs(query(single) - query(double)) < 1e-5 * double.std()).all()


def test_what_overflows_single_precision_is_done_in_double():
    chain = chain_of([Affine(), Tail(min_index=0.05)], 1)
    raw = np.float32([[0, 0.1], [0, 0], [12, 12], [12, 12]])[..., None]
    density = flow_density(chain, raw, np.zeros((0, 2, 1)), np.full(2, 0.5))
    z = np.array([[-5.0], [1.0], [5.0]])
    with np.errstate(all="ignore"):
        y = density.quantile(z)
        assert y[-1] > 1e100
        assert_allclose(
            density.single_precision().rough_quantile(z), density.rough_quantile(z), rtol=1e-4
        )
        assert_allclose(density.single_precision().tails(y), density.tails(y), rtol=1e-4)


@pytest.mark.parametrize(("flows", "d"), [(DEFAULT, 1), (RADIAL, 1), (["autoregressive"], 2)])
def test_no_answer_depends_on_the_other_rows(flows, d):
    dist = pair(flows, n=37, d=d)[0]
    for query in (
        lambda dist: dist.mean(),
        lambda dist: dist.ppf(0.1),
        lambda dist: dist.crps(0.2),
        lambda dist: dist.entropy(),
    ):
        whole = query(dist)
        for rows in (slice(0, 1), slice(20, 23)):
            assert_allclose(query(dist[rows]), whole[rows], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("level", [0.99, 1 - 1e-8])
def test_the_shortfall_on_a_bound_is_that_bound(level):
    latent = pair(DEFAULT, n=50, size=0.3)[0]._chunks.take(slice(None))
    dist = Distribution.of(observed(latent, lower=0.0))
    assert not dist.expected_shortfall(level, tail="lower").any()


def test_an_autoregressive_flow_serves_one_target_too():
    single, double = pair(["affine", "autoregressive"], n=2, size=0.2)
    levels = (np.arange(20_000)[:, None] + 0.5) / 20_000
    assert_allclose(single.mean(), double.ppf(levels).mean(axis=0), atol=1e-3)
