import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from condflow.numerics import primitives


def test_the_normal_cdf_has_six_digits_in_single_precision():
    z = np.linspace(-12, 12, 4801, dtype=np.float32)
    cdf, exact = primitives.normal_cdf(z), special.ndtr(z.astype(float))
    assert cdf.dtype == np.float32
    assert (np.abs(cdf / exact - 1) < 1e-6 * (1 + z * z / 8)).all()  # z^2 is itself rounded
    assert_array_equal(primitives.normal_cdf(np.float32([-np.inf, np.inf])), [0, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log1p_square_is_exact_from_tiny_to_huge(dtype):
    r = np.geomspace(1e-12, np.finfo(dtype).max / 2, 3000).astype(dtype)
    exact = np.logaddexp(0, 2 * np.log(r.astype(np.longdouble)))
    assert_allclose(primitives.log1p_square(r), exact, rtol=200 * np.finfo(dtype).eps)


def test_activations_have_single_precision_and_do_not_overflow():
    x = np.append(np.linspace(-20, 20, 2001), [-1e4, 1e4])
    assert_allclose(primitives.tanh(x), np.tanh(x), atol=3e-7)
    assert_allclose(primitives.silu(x), x * special.expit(x), rtol=3e-6, atol=1e-30)


def test_running_sums_start_at_zero():
    values = np.random.default_rng(0).random((5, 2, 3))
    assert_allclose(primitives.running_sums(values)[1:], values.cumsum(axis=0))
    assert not primitives.running_sums(values)[0].any()
