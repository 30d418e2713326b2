import numpy as np
import pytest
import scoringrules
from scipy import stats

from benchmarks.accuracy.board import grid_crps


def test_the_grid_score_is_the_crps_where_the_grid_is_fine():
    rng = np.random.default_rng(0)
    means = rng.normal(size=2000)
    y = means + rng.normal(size=2000)
    expected = scoringrules.crps_normal(y, means, 1.0).mean()
    assert grid_crps(stats.norm(means).cdf, y, y) == pytest.approx(expected, rel=2e-3)
