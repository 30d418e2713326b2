import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from condflow.ensemble.stacking import stacking_weights


def test_stacking_finds_the_true_mixture_and_drops_the_rest():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(5000) < 0.7, -2, 2) + rng.normal(size=5000)
    scores = stats.norm.logpdf(y - np.array([[-2], [2], [9]]))
    assert_allclose(stacking_weights(scores, np.ones(5000)), [0.7, 0.3, 0], atol=0.02)
