import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

from condflow import plots


def pins(ax):
    return {
        line.get_xdata()[0]: line.get_ydata()[1] for line in ax.lines if line.get_gid() == "mass"
    }


def test_density_and_cdf_are_scipys(ax, gaussians):
    dist = gaussians([0, 5], [1, 2], ["height"])
    assert plots.density(dist, [9.0, 30.0], labels=["a", "b"], ax=ax) is ax
    x, heights = ax.lines[1].get_data()
    np.testing.assert_allclose(heights, stats.norm(5, 2).pdf(x))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("height", "density")
    assert [line.get_xdata()[0] for line in ax.lines if line.get_gid() == "outcome"] == [9, 30]
    assert ax.get_xlim()[1] > 30

    ax.clear()
    x, heights = plots.cdf(dist, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(heights, stats.norm.cdf(x), atol=1e-12)


@given(st.floats(-1e6, 1e6), st.floats(-4, 4))
def test_a_narrow_peak_beside_a_wide_one_is_drawn_whole(gaussians, centre, log_width):
    ax = plots.density(gaussians([0, centre], [1, 10**log_width]), ax=Figure().subplots())
    for line in ax.lines:
        x, heights = line.get_data()
        inner = (heights > 1e-2 * heights.max()).nonzero()
        assert np.trapezoid(heights[inner], x[inner]) == pytest.approx(1, abs=0.02)


def test_a_point_mass_is_a_pin_and_a_jump(ax, tobit):
    dist = tobit[0].predict_dist([[-1.5]])
    x, heights = plots.density(dist, ax=ax).lines[0].get_data()
    assert pins(ax) == {0: dist.pmf(0)[0]}
    assert pins(ax)[0] > 0.8
    assert np.trapezoid(heights, x) + pins(ax)[0] == pytest.approx(1, abs=0.003)

    ax.clear()
    x, heights = plots.cdf(dist, ax=ax).lines[0].get_data()
    jump = np.diff(heights).argmax()
    assert (heights[jump], heights[jump + 1]) == (0, pytest.approx(dist.pmf(0)[0]))
    assert x[jump + 1] - x[jump] < 1e-300


def test_a_grid_shows_the_probability_of_each_value(ax, ratings):
    dist = ratings[0].predict_dist([[1.0], [2.0]]).pool()
    x, heights = plots.density(dist, ax=ax).lines[0].get_data()
    assert x.tolist() == list(range(len(x)))
    assert heights.sum() == pytest.approx(1, abs=0.005)
    assert ax.get_ylabel() == "probability"

    ax.clear()
    assert plots.cdf(dist, ax=ax).lines[0].get_drawstyle() == "steps-post"


def test_a_second_call_keeps_the_first_in_view(ax, gaussians):
    plots.density(gaussians([0], 1.0), ax=ax)
    plots.density(gaussians([50], 0.1), ax=ax)
    assert ax.get_xlim()[0] < -2
    assert ax.get_xlim()[1] > 50
    assert ax.get_ylim()[1] > 3.9
    assert plots.density(gaussians([50], 1.0), limits=(40, 60), ax=ax).get_xlim() == (40, 60)


def test_the_truth_is_dashed_in_the_estimates_colour(ax, gaussians):
    estimate = gaussians([[0, 1]], 1.0, ["a", "b"])
    plots.against_truth(estimate, gaussians([[0, 9]], 2.0), target="b", ax=ax)
    own, truth = ax.lines[:2]
    np.testing.assert_allclose(truth.get_ydata(), stats.norm(9, 2).pdf(truth.get_xdata()))
    assert (truth.get_color(), truth.get_linestyle()) == (own.get_color(), "--")
    assert ax.get_xlim()[1] > 14


def test_axes_are_made_if_none_are_given(gaussians):
    pyplot.switch_backend("agg")
    ax = plots.density(gaussians([0], 1.0))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("mean", "settings", "message"),
    [
        (np.zeros(101), {}, r"101 curves are too many.*pool"),
        ([0, 1], {"labels": ["a"]}, "1 labels for 2 rows"),
        ([0, 1], {"y": [1.0]}, "y has 1 rows, but 2"),
        ([0], {"limits": (1, 1)}, "limits must be"),
        ([[0, 1]], {}, "target=: y0, y1"),
    ],
)
def test_bad_input_is_named(ax, gaussians, mean, settings, message):
    with pytest.raises(ValueError, match=message):
        plots.density(gaussians(mean, 1.0), ax=ax, **settings)
