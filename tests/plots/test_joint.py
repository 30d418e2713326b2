import numpy as np
import pytest
from scipy import stats

from condflow import Distribution, plots
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.evaluation import LinearBaseline

RADIUS = np.sqrt(stats.chi2(2).ppf(0.8))


def test_contours_of_a_gaussian_are_its_ellipses(ax, gaussians):
    dist = gaussians([[10, 0]], [1.0, 3.0], ["north", "east"])
    plots.contours(dist, [10.5, 1], levels=[0.8], targets=("east", "north"), ax=ax)
    east, north = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.hypot(north - 10, east / 3), RADIUS, rtol=0.01)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert ax.collections[1].get_offsets().tolist() == [[1, 10.5]]


def test_no_region_is_cut_off_by_the_frame(ax, gaussians):
    plots.contours(gaussians([[0, 5]], [1.0, 7.0]), levels=[0.995], ax=ax)
    outline = ax.collections[0].get_paths()[0].vertices
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    assert ((low + 1e-6 < outline) & (outline < high - 1e-6)).all()


def test_nor_is_a_far_island(ax):
    means = np.array([[[0.0, 0.0]], [[40.0, 0.0]]])
    density = gaussian_mixture(
        np.log([[0.99], [0.01]]), means, np.array([[[1.0, 1.0]], [[0.1, 0.1]]])
    )
    plots.contours(Distribution.of(density, ["a", "b"]), ax=ax)
    assert 40 < ax.collections[0].get_paths()[0].vertices[:, 0].max() < ax.get_xlim()[1]


def test_nor_is_a_region_of_cells(ax, gaussians):
    plots.contours(gaussians([[0, 5, 9]], [1.0, 7.0, 2.0]), levels=[0.995], ax=ax)
    outside = ax.collections[0].get_array().mask
    assert outside[[0, -1]].all()
    assert outside[:, [0, -1]].all()


def test_two_of_three_targets(ax, gaussians):
    plots.contours(gaussians([[0, 5, 9]], [1.0, 7.0, 2.0]), levels=[0.8], targets=(0, 2), ax=ax)
    mesh = ax.collections[0]
    cell = np.prod(mesh.get_coordinates()[1, 1] - mesh.get_coordinates()[0, 0])
    assert mesh.get_array().count() * cell == pytest.approx(np.pi * RADIUS**2 * 2, rel=0.04)


def test_the_cells_of_a_grid_hold_the_stated_probability(ax):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 1)), rng.poisson([3, 6], (400, 2))
    dist = LinearBaseline().fit(X, y).predict_dist(X[:1])
    mesh = plots.contours(dist, levels=[0.5], ax=ax).collections[0]
    inside = (mesh.get_coordinates()[:-1, :-1] + 0.5)[~mesh.get_array().mask]
    assert 0.48 < dist.pdf(inside[:, None]).sum() < 0.55


@pytest.mark.parametrize(
    ("mean", "targets", "message"),
    [
        ([[0, 0]] * 2, (0, 1), "one row"),
        ([0], (0, 1), "two targets"),
        ([[0, 0]], (1, -1), "different"),
    ],
)
def test_bad_input_is_named(ax, gaussians, mean, targets, message):
    with pytest.raises(ValueError, match=message):
        plots.contours(gaussians(mean, 1.0), targets=targets, ax=ax)
