"""A Gaussian on the latent axis of each kind, against sums and quadrature of our own."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from condflow import Distribution, Target
from condflow.data.observations import read_observations
from condflow.densities.flow import flow_density
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.densities.transformed_target import in_target_units
from condflow.flows import Affine, Chain
from condflow.targets.target import TargetSpace
from tests.contract import check_distribution

rng = np.random.default_rng(0)
normal = rng.standard_normal(3000)
SAMPLES = {
    "linear": (5 + 2 * normal, "auto"),
    "skewed": (np.exp(normal), "auto"),
    "counts": (rng.poisson(2, 3000), "auto"),
    "wide counts": (np.rint(np.exp(3 + normal)), "auto"),
    "tenths": (np.round(normal / 2, 1), "auto"),
    "capped": (np.minimum(normal, 1), "auto"),
    "share": (np.clip(0.5 + 0.4 * normal, 0, 1), Target(lower=0, upper=1)),
    "claims": (rng.choice([0, 2, 1], 3000) * np.where(normal > 1, 1, np.exp(normal[::-1])), "auto"),
}
MEANS, SCALES = np.array([-0.8, 0.1, 1.5]), np.array([0.3, 1.0, 0.6])


@cache
def space_of(name):
    y, target = SAMPLES[name]
    return TargetSpace.fit(target, read_observations(y))


@pytest.fixture(params=SAMPLES)
def space(request):
    return space_of(request.param)


@pytest.fixture
def dist(space):
    latent = gaussian_mixture(np.zeros((1, 3)), MEANS[None], SCALES[None])
    return Distribution.of(in_target_units(latent, space.axes))


def outcomes(space, count=200_000):
    """Ascending, equally likely values of each row."""
    z = stats.norm.ppf((np.arange(count) + 0.5) / count)[:, None]
    return space.axes[0].value(MEANS + SCALES * z)


def test_the_cdf_and_masses_count_the_outcomes(space, dist):
    y = outcomes(space)
    for at in y[[1000, 50_000, 100_000, 190_000]]:
        np.testing.assert_allclose(dist.cdf(at), (y <= at).mean(axis=0), atol=2e-5)
        np.testing.assert_allclose(dist.pmf(at), (y == at).mean(axis=0), atol=2e-5)
        censored = np.exp(dist.log_likelihood(at, np.inf))
        np.testing.assert_allclose(censored, (y >= at).mean(axis=0), atol=2e-5)


def test_the_density_is_the_slope_of_the_cdf(dist):
    y = dist.ppf(np.linspace(0.01, 0.99, 25)[:, None])
    slope = (dist.cdf(y + 1e-7) - dist.cdf(y - 1e-7)) / 2e-7
    expected = np.where(dist.pmf(y) > 0, dist.pmf(y), slope)
    np.testing.assert_allclose(dist.pdf(y), expected, rtol=1e-5)


def test_moments_shortfall_and_crps_average_the_outcomes(space, dist):
    y = outcomes(space)
    close = {"rtol": 1e-3, "atol": 1e-3}
    np.testing.assert_allclose(dist.mean(), y.mean(axis=0), **close)
    np.testing.assert_allclose(dist.std(), y.std(axis=0), **close)
    for tail, worst in (("lower", y[:20_000]), ("upper", y[-20_000:])):
        shortfall = dist.expected_shortfall(0.9, tail=tail)
        np.testing.assert_allclose(shortfall, worst.mean(axis=0), **close)
    levels = (np.arange(len(y))[:, None] + 0.5) / len(y)
    for seen in (y[60_000], y[150_000] + 0.03, y[0] - 1):
        pinball = ((y > seen) - levels) * (y - seen)
        np.testing.assert_allclose(dist.crps(seen), 2 * pinball.mean(axis=0), **close)


def test_a_flow_gives_the_moments_that_a_mixture_gives(space):
    flow = flow_density(Chain((Affine(),), 1), np.zeros((2, 1, 1)), np.zeros((0, 1, 1)), np.ones(1))
    mixture = gaussian_mixture(np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1)))
    one, other = (
        Distribution.of(in_target_units(latent, space.axes)) for latent in (flow, mixture)
    )
    np.testing.assert_allclose(one.mean(), other.mean(), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(one.var(), other.var(), rtol=1e-4)


def test_the_randomised_pit_of_samples_is_uniform(dist):
    assert (
        stats.kstest(dist.pit(dist.sample(1000, random_state=1)).ravel(), "uniform").pvalue > 0.01
    )


def test_the_region_holds_its_coverage(space, dist):
    held = dist.hdr(0.8).contains(outcomes(space, 5000)).mean(axis=0)
    assert (held > 0.799).all()
    assert (held < 0.801 + dist.pmf(outcomes(space, 100)).max(axis=0)).all()


@pytest.mark.parametrize("space", ["counts", "wide counts", "tenths"], indirect=True)
def test_a_grid_holds_all_the_mass(space, dist):
    values = np.arange(-5000, 50_000)[:, None] / round(1 / space.targets[0].step)
    pmf = dist.pmf(values)
    np.testing.assert_allclose(pmf.sum(axis=0), 1, atol=1e-9)
    np.testing.assert_array_equal(dist.mode(), values[pmf.argmax(axis=0), 0])
    draws = dist.sample(200, random_state=0)
    assert np.isin(draws, values).all()
    np.testing.assert_array_equal(dist.ppf(dist.cdf(draws)), draws)
    assert (dist.logpdf(draws + 0.03) == -np.inf).all()


@pytest.mark.parametrize("space", ["share"], indirect=True)
def test_nothing_lies_beyond_a_bound(dist):
    np.testing.assert_array_equal(dist.ppf([[0], [1]]), [[0] * 3, [1] * 3])
    np.testing.assert_array_equal(
        dist.cdf([[-np.inf], [-1e-300], [1]]), [[0] * 3, [0] * 3, [1] * 3]
    )
    assert not dist.pdf([[-0.1], [1.1], [np.inf]]).any()


@pytest.mark.parametrize("space", ["capped", "skewed", "tenths"], indirect=True)
def test_a_guess_leaves_both_tails_open(dist):
    assert np.isfinite(dist.logpdf([[-1000], [1000]])).all()
    assert np.isfinite(dist.logsf(1000)).all()


def joint(*names):
    y = np.column_stack([SAMPLES[name][0] for name in names])
    space = TargetSpace.fit([SAMPLES[name][1] for name in names], read_observations(y))
    latent = gaussian_mixture(np.zeros((1, 1)), np.zeros((1, 1, 2)), np.full((1, 1, 2), 0.7))
    return Distribution.of(in_target_units(latent, space.axes))


def test_several_targets_keep_their_own_bounds_and_steps():
    dist = joint("counts", "share")
    for values in (
        dist.sample(500, random_state=0),
        dist.ppf(np.linspace(0, 0.999, 50)[:, None, None]),
    ):
        count, share = values.T
        assert (count == np.rint(count)).all()
        assert (count.min(), share.min(), share.max()) == (0, 0, 1)
    assert (dist.logpdf([[[-1, 0.5]], [[1.5, 0.5]], [[1, 1.1]]]) == -np.inf).all()


def test_the_joint_likelihood_is_a_close_bound():
    dist = joint("counts", "share")
    y = np.array([[[2, 0.4]], [[5, 0.9]], [[0, 0.4]], [[1, 1]], [[0, 0]]])
    exact = dist.marginal(0).logpdf(y[..., 0]) + dist.marginal(1).logpdf(y[..., 1])
    np.testing.assert_allclose(dist.logpdf(y)[:2], exact[:2], atol=0.002)
    assert ((exact - 0.2 < dist.logpdf(y)) & (dist.logpdf(y) < exact + 0.002)).all()


def test_the_covariance_is_in_the_targets_units():
    variance = 0.7**2 * SAMPLES["linear"][0].var()
    np.testing.assert_allclose(joint("linear", "linear").cov()[0], variance * np.eye(2), atol=1e-9)


def test_the_contract(dist):
    check_distribution(dist, rows=2)
