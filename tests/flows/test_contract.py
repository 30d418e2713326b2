"""What every flow must satisfy, in 1, 2 and 5 dimensions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from condflow.flows import Autoregressive, Planar, Spline, Tail, chain_of
from condflow.flows.chain import by_row
from condflow.flows.names import BY_NAME

STACKS = [[name] for name in BY_NAME] + [["radial", "spline", "planar", "affine", "planar", "tail"]]
every_flow = pytest.mark.parametrize("flows", STACKS, ids="+".join)
every_size = pytest.mark.parametrize("d", [1, 2, 5])
N = 40


def random_case(chain, size, seed=0, members=1):
    rng = np.random.default_rng(seed)
    raw = size * rng.normal(size=(chain.n_raw, members, N))
    shared = 0.2 * rng.normal(size=(chain.n_shared, members, 1))
    return raw, shared, 2.5 * rng.normal(size=(chain.n_targets, 1, 1, N))


@every_flow
@every_size
def test_round_trip_and_log_determinant(flows, d):
    chain = chain_of(flows, d)

    @jax.jit
    def by_autodiff(raw, shared, y):
        """Rows do not mix, so the Jacobian of their sum holds each row's own."""
        params = chain.constrain(raw, shared)
        jacobian = jax.jacrev(
            lambda shift: chain.forward(params, y + shift[:, None, None, None])[0][:, 0, 0]
        )(jnp.zeros(d))
        return chain.forward(params, y)[0], jnp.moveaxis(jacobian, 1, 0)

    # Stacked, the extreme maps would squeeze more than float64 can tell apart.
    for size in (0.3, 1.0, 4.0, 30.0) if len(flows) == 1 else (0.3, 1.0):
        raw, shared, y = random_case(chain, size)
        if flows == ["autoregressive"]:
            raw[:] = np.clip(raw, -3, 3)  # it holds such a stack
        params = chain.constrain(raw, shared)
        z, log_det = chain.forward(params, y)
        with jax.enable_x64():
            z_jax, jacobian = map(np.asarray, by_autodiff(raw, shared, y))
        assert_allclose(z_jax, z, rtol=1e-9, atol=1e-9)
        sign, expected = np.linalg.slogdet(jacobian.mT)  # a lower triangle would be pivoted
        assert (sign == 1).all()
        assert_allclose(log_det[0, 0], expected, atol=1e-6)
        # Where the map is nearly flat, the last digits of z cannot say more about y than this.
        resolution = 1e-13 * np.linalg.norm(np.linalg.inv(jacobian), 2, axis=(1, 2))
        assert (np.abs(chain.inverse(params, z) - y) < 1e-8 + resolution).all()


@every_flow
@every_size
def test_starts_near_the_identity_and_learns(flows, d):
    chain, rng = chain_of(flows, d), np.random.default_rng(0)
    if not chain.n_raw:
        assert (flows, d) == (["triangular"], 1)  # one target has no correlation
        return
    y = np.cumsum(rng.standard_t(3, size=(d, 1, 1, 300)), axis=0) + 0.4
    start = (np.zeros((chain.n_raw, 1, 1)), chain.initial_shared(rng)[:, None, None])
    middle = y.clip(-1.5, 1.5)
    assert_allclose(chain.forward(chain.constrain(*start), middle)[0], middle, rtol=0.03)

    @jax.jit
    @jax.value_and_grad
    def loss(parameters):
        z, log_det = chain.forward(chain.constrain(*parameters), jnp.asarray(y))
        return jnp.mean(0.5 * (z**2).sum(axis=0) - log_det)

    parameters, losses = start, []
    for _ in range(40):
        value, gradient = loss(parameters)
        losses.append(float(value))
        parameters = [p - 0.03 * np.sign(g) for p, g in zip(parameters, gradient, strict=True)]
    assert np.isfinite(losses).all()
    assert losses[-1] < losses[0] - 0.02


@every_flow
def test_members_and_rows_do_not_mix(flows):
    chain = chain_of(flows, 3)
    raw, shared, y = random_case(chain, 1.0, members=2)
    params = chain.constrain(raw, shared)
    together = chain.forward(params, y)[0]
    alone = chain.forward(chain.constrain(raw[:, 1:], shared[:, 1:]), y)[0]
    assert_allclose(together[:, :, 1:], alone, atol=1e-12)
    rows = np.array([7, 7, 2])
    taken = by_row(lambda part: part[..., rows], params)
    assert_allclose(chain.forward(taken, y[..., rows])[0], together[..., rows])


@given(st.lists(st.sampled_from(list(BY_NAME)), min_size=1, max_size=5), st.integers(0, 99))
def test_any_stack_is_increasing_and_invertible(flows, seed):
    chain = chain_of(flows, 1)
    raw, shared, _ = random_case(chain, 0.5, seed)
    y = np.linspace(-6, 6, 25).reshape(1, -1, 1, 1) + np.zeros(N)
    params = chain.constrain(raw, shared)
    z, _ = chain.forward(params, y)
    assert (np.diff(z, axis=1) > 0).all()
    assert_allclose(chain.inverse(params, z), y, atol=1e-7)


@pytest.mark.parametrize("flow", [Planar(), Spline(), Tail()], ids=str)
def test_far_values_stay_finite(flow):
    chain = chain_of([flow], 1)
    params = chain.constrain(np.full((chain.n_raw, 1, 1), 0.7), np.zeros((0, 1, 1)))
    y = np.array([-1e300, -1e20, 0.0, 1e-200, 1e20, 1e300]).reshape(1, -1, 1, 1)
    z, log_det = chain.forward(params, y)
    assert np.isfinite(log_det).all()
    assert_allclose(chain.inverse(params, z), y, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("min_index", [0.5, 1.05, 3.0])
def test_tail_reaches_its_index_and_no_further(min_index):
    chain = chain_of([Tail(min_index)], 1)
    params = chain.constrain(np.full((2, 1, 1), 50.0), np.zeros((0, 1, 1)))
    z, _ = chain.forward(params, np.array([1e100, 1e200]).reshape(1, -1, 1, 1))
    index = -np.diff(stats.norm.logsf(z.ravel())) / np.log(1e100)
    assert index == pytest.approx(min_index, abs=0.01)


def test_equal_layers_get_different_gradients():
    chain = chain_of(["planar", "planar", "radial", "radial"], 1)
    y = jnp.linspace(-1, 3, 50).reshape(1, 1, 1, -1)

    def loss(raw):
        z, log_det = chain.forward(chain.constrain(raw, raw[:0]), y)
        return jnp.mean(0.5 * z[0] ** 2 - log_det)

    first, second, third, fourth = jax.jit(jax.grad(loss))(jnp.zeros((12, 1, 1))).reshape(4, 3)
    assert not np.allclose(first, second, atol=1e-3)
    assert not np.allclose(third, fourth, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chain_of(["affine", "radail"], 1), "Unknown flow 'radail'"),
        (lambda: chain_of("radial", 1), "must be a list"),
        (lambda: chain_of([], 1), "must be a list"),
        (lambda: Spline(1), "at least 2 bins"),
        (lambda: Tail(0), "min_index"),
        (lambda: Autoregressive((Planar(),)), "Affine, Spline and Tail"),
    ],
)
def test_bad_flows_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
