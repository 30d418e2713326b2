import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condflow.numerics.centers import METHODS, choose_centers


def centers(points, count, method, keep_extremes=False, weights=None):
    weights = np.ones(len(points)) if weights is None else weights
    return choose_centers(points, weights, count, method, keep_extremes, np.random.default_rng(0))


@given(st.integers(1, 60), st.integers(1, 3), st.integers(1, 20), st.sampled_from(METHODS[:-1]))
def test_centers_are_few_distinct_and_keep_the_extremes(n, d, count, method):
    points = np.random.default_rng(n).integers(0, 9, (n, d)).astype(float)
    found = centers(points, count, method, keep_extremes=True)
    assert 1 <= len(found) <= count
    assert (points.min(axis=0) <= found.min(axis=0)).all()
    assert (found.max(axis=0) <= points.max(axis=0)).all()
    if count >= 4:
        assert np.ptp(found[:, -1]) == np.ptp(points[:, -1])


@pytest.mark.parametrize("method", ["k_means", "farthest", "agglomerative"])
def test_two_clusters_get_a_center_each(method):
    points = np.random.default_rng(0).normal([[0.0], [10.0]], 0.1, (2, 50)).reshape(-1, 1)
    np.testing.assert_allclose(np.sort(centers(points, 2, method), axis=0), [[0], [10]], atol=0.4)


@pytest.mark.parametrize("method", ["k_means", "random"])
def test_centers_follow_the_weights(method):
    points = np.arange(100.0)[:, None]
    assert centers(points, 5, method, weights=np.where(points[:, 0] < 20, 1, 1e-9)).max() < 20


def test_all_gives_each_distinct_point_and_other_names_are_refused():
    assert sorted(centers(np.array([[0.0], [-0.0], [2.0], [3.0]]), 1, "all")) == [0, 2, 3]
    with pytest.raises(ValueError, match="center_method"):
        centers(np.ones((3, 1)), 1, "kmeans")
