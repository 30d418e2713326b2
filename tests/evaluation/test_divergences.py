import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import jensenshannon

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.evaluation import NoFeaturesBaseline, hellinger, js_divergence, kl_divergence


def normal(means, stds):
    means, stds = np.array([means], dtype=float), np.array([stds], dtype=float)
    return Distribution.of(gaussian_mixture(np.zeros(means.shape[:2]), means, stds))


def closed_forms(shift, std):
    """KL and the Hellinger distance from N(0, 1) to N(shift, std)."""
    overlap = np.sqrt(2 * std / (1 + std**2)) * np.exp(-(shift**2) / (4 + 4 * std**2))
    return np.log(std) + (1 + shift**2) / (2 * std**2) - 0.5, overlap


@given(st.floats(-20, 20), st.floats(0.05, 20))
def test_gaussians_match_closed_forms(shift, std):
    p, q = normal([0], [1]), normal([shift], [std])
    kl, overlap = closed_forms(shift, std)
    assert kl_divergence(p, q) == pytest.approx(kl, rel=1e-4, abs=1e-7)
    assert hellinger(p, q) ** 2 == pytest.approx(1 - overlap, rel=1e-3, abs=1e-7)
    grid = np.linspace(-150, 150, 60_001)
    heights = stats.norm.pdf(grid) + 1e-200, stats.norm.pdf(grid, shift, std) + 1e-200
    middle = (heights[0] + heights[1]) / 2
    expected = sum(stats.entropy(height, middle) for height in heights) / 2
    assert js_divergence(p, q) == pytest.approx(expected, rel=1e-3, abs=1e-7)


def test_rows_are_paired_and_one_row_serves_all():
    shifts = np.linspace(0, 3, 300)
    p, q = normal(shifts, np.ones(300)), normal([0], [1])
    np.testing.assert_allclose(kl_divergence(p, q), shifts**2 / 2, atol=1e-5)
    np.testing.assert_allclose(kl_divergence(p, p[::-1]), (2 * shifts - 3) ** 2 / 2, atol=1e-4)
    with pytest.raises(ValueError, match="rows or targets differ"):
        hellinger(p, p[:2])


def test_joint_gaussians_match_closed_forms():
    p, q = normal([[0, 0]], [[1, 1]]), normal([[1, -0.5]], [[2, 0.7]])
    kl, overlap = closed_forms(np.array([1, -0.5]), np.array([2, 0.7]))
    assert kl_divergence(p, q) == pytest.approx(kl.sum(), rel=0.01)
    assert hellinger(p, q) == pytest.approx(np.sqrt(1 - overlap.prod()), rel=0.01)


def counts(mean):
    y = np.random.default_rng(0).poisson(mean, (500, 1))
    return NoFeaturesBaseline().fit(y, y).predict_dist([[0]])


def test_grids_are_summed():
    p, q, grid = counts(2), counts(3), np.arange(-20, 40)
    assert kl_divergence(p, q) == pytest.approx(stats.entropy(p.pmf(grid), q.pmf(grid)), rel=1e-4)
    assert js_divergence(p, q) == pytest.approx(
        jensenshannon(p.pmf(grid), q.pmf(grid)) ** 2, rel=1e-4
    )


def test_a_mass_and_a_density_have_nothing_in_common():
    p, q = counts(2), normal([2], [1.4])
    assert kl_divergence(p, q) == kl_divergence(q, p) == np.inf
    assert js_divergence(p, q) == pytest.approx(np.log(2))
    assert hellinger(p, q) == pytest.approx(1)
