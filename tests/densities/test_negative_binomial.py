import numpy as np
import pytest
from scipy import stats

from condflow import Distribution
from condflow.densities.negative_binomial import NegativeBinomialMixture, log_pmf


@pytest.mark.parametrize("size", [0.05, 2.0, 300.0, 1e6])
@pytest.mark.parametrize("mean", [1e-4, 0.7, 40.0, 2e4])
def test_it_is_scipys(mean, size):
    truth, levels = stats.nbinom(size, size / (size + mean)), np.array([1e-9, 0.3, 0.9, 1 - 1e-6])
    parts = (np.full((1, 1, 1), value) for value in (1.0, mean, size))
    dist, y = Distribution.of(NegativeBinomialMixture(np.ones(1), *parts)), truth.ppf(levels)
    np.testing.assert_array_equal(dist.ppf(levels), y)
    np.testing.assert_allclose(dist.cdf(y), truth.cdf(y), rtol=1e-5)
    np.testing.assert_allclose(dist.logpdf(y), truth.logpmf(y), atol=1e-5)
    np.testing.assert_allclose(dist.var(), truth.var(), rtol=1e-5)
    single = log_pmf(y.astype(np.float32), np.float32(mean), np.float32(size))
    np.testing.assert_allclose(single, truth.logpmf(y), atol=1e-3)
