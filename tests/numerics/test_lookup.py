import numpy as np
from numpy.testing import assert_allclose

from condflow.numerics.lookup import LookupTable


def test_it_agrees_with_its_function_at_kinks_and_beyond_the_table():
    def function(x):
        return np.sinh(np.maximum(x, 0.123456)) + (x > 2.5001)

    near = np.add.outer([0.123456, 2.5001], np.linspace(-1e-3, 1e-3, 101)).ravel()
    x = np.r_[np.random.default_rng(0).normal(0, 5, 5000), near, -np.inf, np.inf]
    assert_allclose(LookupTable(function)(x), function(x), rtol=1e-7)
