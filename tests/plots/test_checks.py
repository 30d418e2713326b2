import numpy as np
import pytest
from scipy import stats

from condflow import plots


def test_pit_counts_weighted_rows(ax, gaussians):
    y = stats.norm.ppf([0.1, 0.2, 0.6, 0.9])
    plots.pit(gaussians(np.zeros(4), 1.0), y, sample_weight=[1, 1, 6, 2], bins=4, ax=ax)
    np.testing.assert_allclose(ax.patches[0].get_data().values, [0.2, 0, 0.6, 0.2])


def test_coverage_of_intervals_half_as_wide_as_they_should_be(ax, gaussians):
    y = stats.norm(0, 2).ppf(np.linspace(0.0005, 0.9995, 1000))
    levels, covered = plots.coverage(gaussians(np.zeros(1000), 1.0), y, ax=ax).lines[0].get_data()
    expected = 2 * stats.norm(0, 2).cdf(stats.norm.ppf(0.5 + levels / 2)) - 1
    np.testing.assert_allclose(covered, expected, atol=0.002)


@pytest.mark.parametrize("kind", ["tobit", "ratings"])
def test_a_right_model_with_masses_lies_on_the_diagonal(ax, request, kind):
    model, X, _ = request.getfixturevalue(kind)
    dist = model.predict_dist(X.repeat(8, axis=0))
    levels, covered = plots.coverage(dist, dist.sample(1, 5)[0], ax=ax).lines[0].get_data()
    np.testing.assert_allclose(covered, levels, atol=0.025)
