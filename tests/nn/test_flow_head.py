import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from condflow import FlowHead

FLOWS = st.lists(
    st.sampled_from(["affine", "planar", "radial", "spline", "tail"]), min_size=1, max_size=3
)


def test_an_affine_head_is_a_normal_distribution():
    head, (location, log_scale, y) = (
        FlowHead(["affine"]),
        np.random.default_rng(0).normal(size=(3, 9)),
    )
    params, truth = np.c_[location, log_scale], stats.norm(location, np.exp(log_scale))
    assert_allclose(head.log_prob(params, y), truth.logpdf(y))
    assert_allclose(head.log_prob(params.tolist(), y[:, None]), truth.logpdf(y))
    assert_allclose(pickle.loads(pickle.dumps(head.distribution(params))).ppf(0.1), truth.ppf(0.1))
    gradient = jax.jit(jax.grad(lambda params: head.log_prob(params, y).sum()))(params)
    z = (y - location) / truth.std()
    assert_allclose(gradient, np.c_[z / truth.std(), z * z - 1], rtol=1e-4, atol=1e-5)


@given(FLOWS, st.integers(0, 100))
def test_any_parameters_give_a_density_that_integrates_to_its_cdf(flows, seed):
    head, grid = FlowHead(flows), np.linspace(-2, 2, 8001)
    params = 0.3 * np.random.default_rng(seed).normal(size=(1, head.n_params))
    mass = integrate.simpson(np.exp(head.log_prob(params.repeat(len(grid), 0), grid)), x=grid)
    assert mass == pytest.approx(np.diff(head.distribution(params).cdf([-2, 2]))[0], abs=1e-4)


def test_shared_weights_are_trained_and_reach_the_distribution():
    head, rng = FlowHead(["autoregressive"], n_targets=3), np.random.default_rng(0)
    params, y = 0.2 * rng.normal(size=(5, head.n_params)), rng.normal(size=(5, 3))
    shared = head.initial_shared(0) + 0.05 * rng.normal(size=head.n_shared)
    expected = head.distribution(params, shared).logpdf(y)
    assert_allclose(jax.jit(head.log_prob)(params, y, shared), expected, rtol=1e-4)
    assert np.abs(jax.grad(lambda shared: head.log_prob(params, y, shared).sum())(shared)).max() > 0
    with pytest.raises(ValueError, match="initial_shared"):
        head.log_prob(params, y)


def test_bad_arguments_are_named():
    head = FlowHead(["affine"])
    with pytest.raises(ValueError, match=r"params must have shape \(n, 2\), not \(2, 5\)"):
        head.log_prob(np.zeros((2, 5)), np.zeros(5))
    with pytest.raises(ValueError, match=r"y must have shape \(5,\), not \(4,\)"):
        head.log_prob(np.zeros((5, 2)), np.zeros(4))
    with pytest.raises(ValueError, match="finite"):
        head.distribution([[0.0, np.nan]])
    with pytest.raises(ValueError, match="n_targets"):
        FlowHead(n_targets=0)
