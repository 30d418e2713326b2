import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

from condflow.targets.warps import Bound, MonotoneSpline, Warp

SIDES = st.sampled_from([-1, 1])
BOUNDS = st.builds(
    Bound, st.floats(-5, 5), SIDES, st.floats(0.01, 10), st.floats(1e-3, 2), st.booleans()
)
DISTANCES = np.geomspace(1e-5, 1e3, 60)


def inside(bound):
    return np.sort(bound.at - bound.side * bound.width * DISTANCES)


def slope_integrals(log_slope, y, kinks):
    def over(low, high):
        points = [kink for kink in kinks if low < kink < high]
        return integrate.quad(lambda v: np.exp(log_slope(np.array(v))), low, high, points=points)[0]

    return list(map(over, y[:-1], y[1:]))


@given(BOUNDS)
def test_a_bound_is_inverted_and_is_the_integral_of_its_slope(bound):
    y, join = inside(bound), bound.at - bound.side * bound.width * bound.nearest
    assert_allclose(bound.inverse(bound(y)), y, rtol=1e-9, atol=1e-10)
    assert_allclose(slope_integrals(bound.log_slope, y, [join]), np.diff(bound(y)), rtol=1e-5)


@given(BOUNDS)
def test_a_bound_leaves_far_values_alone_and_only_a_hard_one_ends_the_line(bound):
    far, on, past = bound.at + bound.side * bound.width * np.array([-40.0, 0.0, 3.0])
    assert bound(np.array(far)) == pytest.approx(far)
    ends = bound.side * bound(np.array([on, past]))
    assert (ends == np.inf).all() if bound.hard else ends[0] < ends[1] < np.inf
    last = bound.inverse(np.array(bound.side * np.inf))
    assert last == (bound.at if bound.hard else bound.side * np.inf)


@given(BOUNDS, st.floats(0.1, 10))
def test_a_log_like_scale_behind_a_bound_keeps_its_inverse_and_slope(bound, width):
    y = inside(bound)[10:-10]
    warp = Warp(bound.at, width, -1.0, 1.0).with_bound(bound, y[[0, -1]])
    assert_allclose(warp(y), np.arcsinh((bound(y) - bound.at) / width), atol=1e-12)
    assert_allclose(warp.inverse(warp(y)), y, rtol=1e-8, atol=1e-9)
    join = bound.at - bound.side * bound.width * bound.nearest
    assert_allclose(slope_integrals(warp.log_slope, y, [join]), np.diff(warp(y)), rtol=1e-5)


@given(st.integers(0, 1000), st.integers(2, 9))
def test_a_spline_rises_through_its_knots_and_is_the_integral_of_its_slope(seed, n):
    rng = np.random.default_rng(seed)
    inputs, outputs = np.cumsum(rng.lognormal(size=(2, n)), axis=1)
    spline = MonotoneSpline(inputs, outputs, rng.lognormal(size=n))
    assert_allclose(spline.forward(inputs), [outputs, spline.slopes], rtol=1e-9)
    x = np.linspace(inputs[0] - 2, inputs[-1] + 2, 25)
    image = spline.forward(x)[0]
    assert_allclose(spline.inverse(image), x, atol=1e-9)
    integrals = slope_integrals(lambda v: np.log(spline.forward(v)[1]), x, inputs)
    assert_allclose(integrals, np.diff(image), rtol=1e-6)
    ends = np.array([-np.inf, np.inf])
    assert spline.forward(ends)[0].tolist() == spline.inverse(ends).tolist() == ends.tolist()
