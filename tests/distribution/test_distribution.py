import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.densities.transformed_target import AffineTarget
from tests.densities.examples import RADIAL, flow, gaussians, mixture, observed

LOCATIONS, SCALES = np.array([-2.0, 0.5, 30.0]), np.array([0.1, 1.0, 7.0])
NORMAL = stats.norm(LOCATIONS, SCALES)
KINDS = {
    "flow": flow,
    "radial": lambda: flow([*RADIAL, "planar"], members=1),
    "mixture": mixture,
    "counts": lambda: observed(flow(), scale=3.0, step=1.0, lower=0.0),
    "claims": lambda: observed(mixture(), lower=0.0, spike=0.7),
}
QUERIES = {
    "logpdf": lambda d, y: d.logpdf(y),
    "cdf": lambda d, y: d.cdf(y),
    "ppf": lambda d, y: d.ppf(0.3),
    "mean": lambda d, y: d.mean(),
    "std": lambda d, y: d.std(),
    "mode": lambda d, y: d.mode(),
    "entropy": lambda d, y: d.entropy(),
    "cov": lambda d, y: d.cov(),
    "crps": lambda d, y: d.crps(y),
    "shortfall": lambda d, y: d.expected_shortfall(0.9, tail="upper"),
    "hdr": lambda d, y: d.hdr(0.8).size,
    "doubt": lambda d, y: d.uncertainty().doubt,
}


@pytest.fixture
def normal():
    return Distribution.of(gaussian_mixture(np.zeros((1, 3)), LOCATIONS[None], SCALES[None]))


@pytest.fixture
def joint():
    return Distribution.of(mixture(d=2, correlated=True), ["east", "north"])


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"])
def test_functions_of_y_match_scipy(normal, method):
    y = np.array([-np.inf, -500, -2.1, 0, np.nan, 3, 400, np.inf])[:, None]
    assert_allclose(getattr(normal, method)(y), getattr(NORMAL, method)(y), rtol=1e-11)


@pytest.mark.parametrize("method", ["ppf", "isf", "interval"])
def test_functions_of_a_level_match_scipy(normal, method):
    q = np.array([0, 1e-200, 0.2, np.nan, 0.999, 1])[:, None]
    assert_allclose(getattr(normal, method)(q), getattr(NORMAL, method)(q), rtol=1e-11)


def test_summaries_match_scipy(normal):
    for method in ("mean", "median", "var", "std", "entropy"):
        assert_allclose(getattr(normal, method)(), getattr(NORMAL, method)(), rtol=1e-5)
    assert_allclose([normal.skewness(), normal.kurtosis()], 0, atol=1e-12)
    assert_allclose(normal.mode(), LOCATIONS, atol=1e-4)
    assert_allclose(normal.cov(), SCALES[:, None, None] ** 2)


def test_risk_keeps_the_sign_and_units_of_y(normal):
    beyond = SCALES * stats.norm.pdf(stats.norm.ppf(0.99)) / 0.01
    assert_allclose(normal.value_at_risk(0.99, tail="lower"), NORMAL.ppf(0.01))
    assert_allclose(normal.value_at_risk(0.99, tail="upper"), NORMAL.ppf(0.99))
    assert_allclose(normal.expected_shortfall(0.99, tail="lower"), LOCATIONS - beyond)
    assert_allclose(normal.expected_shortfall(0.99, tail="upper"), LOCATIONS + beyond)
    assert_allclose(normal.expected_shortfall(0, tail="upper"), LOCATIONS)


def test_censored_likelihood_stays_finite_far_out(normal):
    one = normal[1]
    assert_allclose(one.log_likelihood(100.5, np.inf), stats.norm.logsf(100))
    assert_allclose(one.log_likelihood(-np.inf, -99.5), stats.norm.logsf(100))
    assert_allclose(one.log_likelihood(100.5, 101.5), stats.norm.logsf(100))
    assert_allclose(
        one.log_likelihood([0.5, -0.5, -np.inf], [0.5, 1.5, np.inf]),
        [stats.norm.logpdf(0), np.log(0.6826894921), 0],
    )


def test_censored_counts_include_both_ends():
    dist = Distribution.of(KINDS["counts"]())
    assert_allclose(np.exp(dist.log_likelihood(1, 3)), dist.pmf([[1], [2], [3]]).sum(axis=0))
    assert_allclose(np.exp(dist.log_likelihood(0.5, 1.5)), dist.pmf(1))
    assert_array_equal(dist.pmf(0.5), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_infinity_and_nan(kind):
    dist = Distribution.of(KINDS[kind]())[0]
    y = [-np.inf, np.nan, np.inf]
    assert_array_equal(dist.cdf(y), [0, np.nan, 1])
    assert_array_equal(dist.logsf(y), [0, np.nan, -np.inf])
    assert_array_equal(dist.pdf(y), [0, np.nan, 0])
    assert_array_equal(dist.crps(y), [np.inf, np.nan, np.inf])
    bounded = kind in ("counts", "claims")
    assert_array_equal(dist.ppf([0, np.nan, 1]), [0 if bounded else -np.inf, np.nan, np.inf])
    assert np.isfinite([dist.logpdf(1e12), dist.logsf(1e12)]).all() or kind == "counts"


@pytest.mark.parametrize("kind", [*KINDS, "joint"])
def test_no_answer_depends_on_the_other_rows(kind):
    density = flow(["affine", "radial"], d=2) if kind == "joint" else KINDS[kind]()
    dist = Distribution.of(density)
    y = dist.median()
    for name, query in QUERIES.items():
        assert_allclose(query(dist[1], y[1]), query(dist, y)[1:2], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("d", [1, 2])
def test_no_rows(d):
    dist = Distribution.of(mixture(d=d))[:0]
    for name, query in QUERIES.items():
        assert len(query(dist, np.zeros((0, d) if d > 1 else 0))) == 0, name
    assert dist.sample(4).shape[:2] == (4, 0)


def test_shapes(normal, joint):
    assert normal.cdf(0).shape == normal.cdf([1]).shape == (3,)
    assert normal.cdf(np.zeros((4, 5, 1))).shape == (4, 5, 3)
    assert normal[0].cdf(np.zeros((4, 5))).shape == (4, 5)
    assert normal.sample(7).shape == (7, 3)
    assert joint.sample(7).shape == (7, 3, 2)
    assert joint.pdf([0, 0]).shape == joint.entropy().shape == (3,)
    assert joint.pdf(np.zeros((4, 1, 2))).shape == (4, 3)
    assert joint.cdf(np.zeros((4, 3, 2))).shape == joint.ppf(np.ones((4, 1, 1))).shape == (4, 3, 2)
    assert joint.mode().shape == joint.uncertainty().noise.shape == (3, 2)
    assert joint.cov().shape == (3, 2, 2)
    assert_array_equal(np.isnan(joint.pdf([[0, 0], [np.nan, 0], [np.inf, 0]])), [0, 1, 0])


@pytest.mark.parametrize("rows", [1, -1, slice(None, None, -1), [2, 2, 0], [True, False, True], []])
def test_slicing(normal, rows):
    assert_array_equal(normal[rows].mean(), np.atleast_1d(LOCATIONS[rows]))


def test_iteration_names_and_repr(normal, joint):
    assert [row.mean()[0] for row in normal] == list(LOCATIONS)
    assert repr(joint) == "<Distribution of east, north for 3 rows>"
    assert repr(joint[0].marginal("north")) == "<Distribution of north for 1 row>"
    assert_array_equal(joint.marginal("north").mean(), joint.mean()[:, 1])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda d: d.ppf(95), "q must be between 0 and 1 .* got 95"),
        (lambda d: d.interval(-0.1), "coverage must be between"),
        (lambda d: d.expected_shortfall(1, tail="upper"), "below 1"),
        (lambda d: d.value_at_risk(0.9, tail="left"), "'lower' or 'upper'"),
        (lambda d: d.pdf(np.zeros(5)), r"3 rows.*values\[:, None\]"),
        (lambda d: d.cdf("high"), "y must be numbers"),
        (lambda d: d.sample(2.5), "whole number"),
        (lambda d: d.hdr([0.5, 0.9]), "one for each of the 3 rows"),
        (lambda d: d.marginal("price"), "no target 'price'"),
        (lambda d: d.pool([1, -1, 1]), "weights"),
        (lambda d: d.log_likelihood([1, 1, 1], 0), "must not be below y"),
        (lambda d: d.expect(lambda y: y.sum(axis=0)), "one number for each value"),
    ],
)
def test_bad_arguments_are_named(normal, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(normal)


def test_joint_arguments_are_checked(joint):
    with pytest.raises(ValueError, match=r"2 targets \(east, north\)"):
        joint.pdf(np.zeros(3))
    with pytest.raises(ValueError, match="one target only"):
        joint.log_likelihood([0, 0], [0, 1])


def test_samples_follow_their_seed_and_are_independent_between_rows():
    dist = Distribution.of(flow())[[0, 0]]
    draws = dist.sample(3000, random_state=1)
    assert_array_equal(draws, dist.sample(3000, random_state=1))
    assert abs(stats.spearmanr(*draws.T).statistic) < 0.06


def test_uncertainty_splits_the_variance():
    means, scales = np.array([[0.0], [4.0]]), np.array([[1.0], [3.0]])
    two = gaussian_mixture(np.zeros((2, 1)), means, scales, member_weights=np.array([0.75, 0.25]))
    assert_allclose(Distribution.of(two).uncertainty(), [[0.75 + 0.25 * 9], [0.75 * 0.25 * 16]])
    for density in (flow(size=0.2), observed(flow(size=0.2), step=1.0), flow(RADIAL, d=2)):
        dist = Distribution.of(density)
        noise, doubt = dist.uncertainty()
        assert (doubt > 0).all()
        assert_allclose(noise + doubt, dist.var(), rtol=2e-2 if dist.n_targets > 1 else 1e-3)
    assert_array_equal(gaussians([0.5, 0.5], [0, 9], [1, 1]).uncertainty().doubt, 0)


def test_a_large_offset_costs_no_precision():
    near, far = Distribution.of(flow()), Distribution.of(AffineTarget(flow(), 1e9, 1.0))
    assert_allclose(far.mean() - 1e9, near.mean(), atol=1e-6)
    assert_allclose(far.std(), near.std(), rtol=1e-12)
    assert_allclose(far.crps(1e9), near.crps(0), rtol=1e-12)


@given(st.integers(0, 10_000), st.floats(0.1, 4), st.floats(1e-12, 0.5))
def test_quantiles_invert_the_cdf_whatever_the_parameters(seed, size, q):
    dist = Distribution.of(flow(n=20, size=size, seed=seed))
    for inverse, function, outward in ((dist.ppf, dist.cdf, -np.inf), (dist.isf, dist.sf, np.inf)):
        y = inverse(q)
        assert (function(np.nextafter(y, outward)) <= q + min(1e-8, 1e-6 * q)).all()
        assert (function(np.nextafter(y, -outward)) >= q - min(1e-8, 1e-6 * q)).all()
