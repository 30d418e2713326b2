import numpy as np
import pytest
from numpy.testing import assert_allclose

from condflow.numerics.quadrature import NODES, apply_rule, integrate

PLACES = np.array([1e-4, 0.123, 0.5, 0.77])


def over_unit_interval(f):
    def measure(low, high, columns):
        return apply_rule(f(low + (high - low) * NODES, PLACES[columns]) * (high - low))

    edges = np.array([[0.0], [1.0]]) + 0 * PLACES
    with np.errstate(all="ignore"):
        return integrate(measure, edges, np.arange(len(PLACES)))[0]


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x, a: a * x**9, PLACES / 10),
        (lambda x, a: x < a, PLACES),
        (lambda x, a: np.abs(x - a), (PLACES**2 + (1 - PLACES) ** 2) / 2),
        (lambda x, a: np.sqrt(a * x), np.sqrt(PLACES) * 2 / 3),
    ],
)
def test_jumps_kinks_and_roots(f, expected):
    assert_allclose(over_unit_interval(f), expected, rtol=2e-5)


def test_noise_is_not_chased_for_ever():
    rng = np.random.default_rng(0)
    assert_allclose(over_unit_interval(lambda x, a: rng.random(x.shape)), 0.5, atol=0.03)
