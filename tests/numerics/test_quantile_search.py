import numpy as np
from numpy.testing import assert_allclose

from condflow.numerics.quantile_search import invert


def test_roots_where_plain_newton_diverges():
    rates = np.geomspace(1e-3, 1e6, 400)

    def residual(x, goal, columns):
        rate = rates if columns is None else rates[columns]
        return np.arctan(rate * x) - goal, rate / (1 + (rate * x) ** 2)

    goal = np.array([[-1.5], [0.2]]) + 0 * rates
    bound = np.full(goal.shape, 1e100)
    with np.errstate(all="ignore"):
        roots = invert(residual, goal, -bound, bound, np.full(goal.shape, 50.0))
    assert_allclose(roots, np.tan(goal) / rates, rtol=1e-7)
