import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.densities.transformed_target import TransformedTarget
from condflow.distribution import regions
from condflow.targets.axis import Axis, Grid, Warp
from tests.densities.examples import flow, gaussians, mixture, observed


def test_a_gaussians_region_is_its_central_interval():
    dist = gaussians([1], [5], [2])
    region = dist.hdr(0.9)
    assert_allclose(region.intervals, [[stats.norm(5, 2).interval(0.9)]], rtol=1e-6)
    assert_allclose(region.log_density, dist.logpdf(dist.ppf(0.05)), rtol=1e-6)
    assert_array_equal(region.contains([0, 5, np.nan]), [False, True, False])
    assert_allclose(dist.hdr(0.001).size, 0.001 / dist.pdf(5), rtol=1e-3)
    assert (dist.hdr(0).size[0], dist.hdr(1).size[0]) == (pytest.approx(0, abs=1e-3), np.inf)


def test_modes_far_apart_get_an_interval_each():
    dist = gaussians([0.5, 0.5], [0, 1e4], [1, 1])
    ends = np.array(stats.norm.interval(0.9))
    assert_allclose(dist.hdr(0.9).intervals, [[ends, ends + 1e4]], atol=1e-5)


def test_a_narrow_peak_with_little_mass_is_the_mode():
    dist = gaussians([0.995, 0.005], [0, 1.87], [1, 1e-3])
    assert_allclose(dist.mode(), 1.87, atol=1e-5)
    assert dist.hdr(0.5).contains(1.87)


@pytest.mark.parametrize("make", [lambda: flow(n=6, size=1.0), lambda: mixture(k=8, n=6, apart=5)])
def test_regions_match_a_fine_grid(make):
    dist = Distribution.of(make())
    coverage = np.linspace(0.3, 0.95, 6)
    region = dist.hdr(coverage)
    grid = np.linspace(*dist.interval(0.9999), 30_000)
    pdf, spacing = dist.pdf(grid), grid[1] - grid[0]
    above = np.log(pdf) >= region.log_density
    assert_allclose((pdf * above).sum(axis=0) * spacing, coverage, atol=3e-3)
    assert_allclose(above.sum(axis=0) * spacing, region.size, rtol=1e-2)
    assert (region.contains(grid) != above).mean() < 2e-4
    assert (dist.pdf(dist.mode()) > pdf.max(axis=0) * (1 - 1e-4)).all()


@pytest.mark.parametrize("scale", [1.0, 200.0])
def test_on_a_grid_the_likeliest_cells_are_taken(scale):
    dist = Distribution.of(observed(mixture(), scale=scale, step=1.0, lower=0.0))
    cells = np.arange(15 * scale)[:, None]
    pmf, region = dist.pmf(cells), dist.hdr(0.9)
    needed = (np.cumsum(-np.sort(-pmf, axis=0), axis=0) < 0.9).sum(axis=0) + 1
    assert_array_equal(region.size, needed)
    assert_array_equal(region.contains(cells), np.argsort(np.argsort(-pmf, 0), 0) < needed)
    least = np.where(region.contains(cells), pmf, 1).min(axis=0)
    assert_allclose(region.log_density, np.log(least), atol=1e-9)
    assert_array_equal(dist.region_above(region.log_density).size, needed)
    assert_array_equal(dist.mode(), pmf.argmax(axis=0))


def test_a_mass_counts_if_it_is_not_negligible():
    latent = gaussian_mixture(np.zeros((1, 3)), np.array([[-1.0, 1.8, 6.0]]), np.ones((1, 1)))
    dist = Distribution.of(observed(latent, lower=0.0))
    region = dist.hdr(0.5)
    assert_array_equal(region.contains(0), [True, True, False])
    assert_array_equal(region.intervals[:2, 0], 0)
    assert region.size[0] == 0
    assert_array_equal(dist.hdr(1).intervals, [[[0, np.inf]]] * 3)
    assert_allclose(dist.mode(), [0, 0, 6], atol=1e-4)


@pytest.mark.parametrize("step", [None, 1.0])
@pytest.mark.parametrize("coverage", [0.99, 0.999])
def test_a_region_reaches_into_a_valley_between_two_masses(step, coverage):
    latent = gaussian_mixture(np.log([[0.3], [0.7]]), np.array([[-9.0], [3.0]]), np.ones((2, 1)))
    ends = np.array([0.0, 350.0]), np.array([-np.inf, 0.0, np.inf])
    axis = Axis(Warp(0.0, 1.0), 100.0, *ends, (-9.0, 9.0), step and Grid(step, 0.0))
    dist = Distribution.of(TransformedTarget(latent, axis))
    low, high = dist.hdr(coverage).intervals[0].T
    held = np.exp(dist.log_likelihood(low, high)).sum()
    assert coverage - 1e-7 < held < coverage + 3e-4


def test_a_joint_region_above_a_level_is_measured_only_when_asked(monkeypatch):
    dist, y = Distribution.of(mixture(k=1, d=2)), np.zeros(2)
    whole = dist.hdr(0.9)
    with monkeypatch.context() as patched:
        patched.setattr(regions, "joint_region", lambda *_: pytest.fail("it was measured"))
        region = dist.region_above(level := whole.log_density.copy())
        level += 1  # the caller's array is theirs to change
        assert_array_equal(region.contains(y), whole.contains(y))
    assert_array_equal(region.size, whole.size)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_several_targets_is_matched_by_name(library):
    dist = Distribution.of(mixture(d=2), ["a", "b"])
    y = dist.sample(random_state=0)[0]
    swapped = library.DataFrame({"b": y[:, 1], "a": y[:, 0]})
    for ask in (dist.logpdf, dist.cdf, dist.crps, dist.hdr().contains):
        assert_array_equal(ask(swapped), ask(y))


def test_region_above_a_level_far_out():
    dist = gaussians([1], [0], [1])
    assert_allclose(dist.region_above(dist.logpdf(300)).intervals, [[[-300, 300]]])
    assert dist.region_above(0).size == 0
    assert Distribution.of(observed(mixture(), lower=0.0)).region_above(-np.inf).contains(-1).all()


@pytest.mark.parametrize("d", [2, 8])
def test_a_joint_gaussians_region_is_its_ellipsoid(d):
    dist = Distribution.of(mixture(k=1, n=2, d=d, correlated=True))
    radius = stats.chi(d).ppf(0.9)
    ball = {2: np.pi, 8: np.pi**4 / 24}[d] * radius**d
    region = dist.hdr(0.9)
    assert_allclose(region.size, ball * np.linalg.det(dist.cov()) ** 0.5, rtol=0.02 * d)
    assert_allclose(dist.logpdf(dist.mode()), dist.logpdf(dist.mean()), atol=1e-3)
    with pytest.raises(AttributeError, match="marginal"):
        _ = region.intervals
