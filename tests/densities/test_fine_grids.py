import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from condflow import Distribution
from condflow.densities.flow import flow_density
from condflow.flows import chain_of
from tests.densities.examples import RADIAL, flow, observed


def summed_moments(dist, cells):
    pmf = dist.pmf(cells[:, None])
    assert_allclose(pmf.sum(axis=0), 1, atol=1e-11)
    mean = cells @ pmf
    return mean, *((pmf * (cells[:, None] - mean) ** order).sum(axis=0) for order in (2, 3, 4))


def is_fine(density):
    with np.errstate(all="ignore"):
        return density._on_a_fine_grid


@given(
    st.sampled_from([["affine", "spline"], RADIAL]),
    st.sampled_from([3.0, 12.0, 60.0]),
    st.sampled_from([{}, {"lower": 0.0}, {"lower": -5.0, "spike": 7.0}]),
    st.integers(0, 999),
)
def test_moments_are_the_sums_over_cells(flows, scale, masses, seed):
    dist = Distribution.of(observed(flow(flows, size=0.2, seed=seed), scale, 1.0, **masses))
    mean, var, third, fourth = summed_moments(dist, np.arange(-40 * scale, 40 * scale))
    assert (np.abs(dist.mean() - mean) < 1e-4 * np.sqrt(var)).all()
    assert_allclose(dist.var(), var, rtol=3e-4)
    assert_allclose(dist.skewness(), third / var**1.5, atol=1e-3, rtol=1e-3)
    assert_allclose(dist.kurtosis() + 3, fourth / var**2, rtol=1e-3)


@pytest.mark.parametrize("step", [1.0, 0.1])
@pytest.mark.parametrize("masses", [{}, {"lower": 0.0}, {"spike": 2.0}])
def test_the_corrections_for_cells_and_masses_are_made(step, masses):
    """At this width, leaving one out costs a part in ten thousand."""
    gaussian = flow_density(
        chain_of(["affine"], 1), np.zeros((2, 1, 1)), np.zeros((0, 1, 1)), np.ones(1)
    )
    density = observed(gaussian, 16 * step, step, **masses)
    assert is_fine(density).all()
    dist = Distribution.of(density)
    mean, var, *_ = summed_moments(dist, step * np.arange(-200, 200))
    assert_allclose(dist.mean(), mean, atol=5e-6 * np.sqrt(var[0]))
    assert_allclose(dist.var(), var, rtol=1e-5)


def test_a_peak_inside_one_cell_is_summed_and_its_neighbour_integrated():
    raw = np.zeros((5, 1, 2))
    raw[2:4, 0, 0] = -6.0, 5.0  # a radial flow pulls the first row's mass into a narrow peak
    latent = flow_density(chain_of(["affine", "radial"], 1), raw, np.zeros((0, 1, 1)), np.ones(1))
    density = observed(latent, 40.0, 1.0)
    assert is_fine(density).tolist() == [False, True]
    dist = Distribution.of(density)
    assert_allclose(dist.mean(), summed_moments(dist, np.arange(-500.0, 500))[0], atol=2e-3)
    assert_allclose([dist[0].var()[0], dist[1].var()[0]], dist.var(), rtol=1e-11)
