"""The heads, each against an independent computation."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from condflow import Distribution
from condflow.flows import chain_of
from condflow.nn import variational
from condflow.nn.mixture_heads import KernelHead, MixtureHead
from condflow.nn.model import NormalizingFlow


def heads(d):
    flows = ["affine", "tail", "spline"] if d == 1 else ["autoregressive"]
    return [
        NormalizingFlow(chain_of(flows, d)),
        MixtureHead(d, 0.0, 3),
        KernelHead(d, 0.0, 4, 2, "random", True),
    ]


def random_parameters(head, n, rng):
    return 0.3 * rng.normal(size=(head.n_raw, 1, n)), 0.3 * rng.normal(size=(head.n_shared, 1, 1))


@pytest.mark.parametrize("head", heads(1) + heads(3), ids=lambda head: type(head).__name__)
@pytest.mark.parametrize("log_temperature", [0.0, -0.2])
def test_the_loss_is_the_predicted_density(head, log_temperature):
    rng = np.random.default_rng(0)
    raw, shared = random_parameters(head, 6, rng)
    y, log_temperature = rng.normal(size=(6, head.n_targets)), np.full((1, 1), log_temperature)
    density = head.density(raw, shared, log_temperature, np.ones(1))
    expected = density.logpdf(y[None, :, 0] if head.n_targets == 1 else y[None])
    assert_allclose(head.log_likelihood(raw, shared, y.T, None, log_temperature), expected)


@pytest.mark.parametrize("head", heads(1), ids=lambda head: type(head).__name__)
def test_interval_loss_is_a_difference_of_the_cdf_even_in_float32(head):
    ends = [
        (-np.inf, -1),
        (1, np.inf),
        (-0.5, 0.25),
        (0.5, 0.5 + 2**-20),
        (40, 41),
        (-np.inf, np.inf),
        (60, np.inf),
        (0.25, 0.25),
    ]
    y, upper = np.array(ends).T[:, None]
    raw, shared = random_parameters(head, len(ends), np.random.default_rng(0))
    density = head.density(raw, shared, np.zeros((1, 1)), np.ones(1))
    with np.errstate(all="ignore"):
        low, high = density.logsf(y), density.logsf(upper)
        expected = np.where(y == upper, density.logpdf(y), low + np.log(-np.expm1(high - low)))

    def total(raw):
        each = head.log_likelihood(raw, *map(jax.numpy.asarray, (shared, y, upper)))
        return each.sum(), each

    gradient, each = jax.jit(jax.grad(total, has_aux=True))(raw)
    assert_allclose(each, expected, rtol=1e-4, atol=1e-4)
    assert np.isfinite(gradient).all()


def test_a_widened_flow_keeps_its_mean():
    head = NormalizingFlow(chain_of(["tail"], 1))
    density = head.density(
        np.full((2, 1, 1), 9.0), np.zeros((0, 1, 1)), np.full((1, 1), 0.7), np.ones(1)
    )
    index = -np.diff(Distribution.of(density).logsf([1e100, 1e200])) / np.log(1e100)
    assert index == pytest.approx(1.05, abs=0.01)


def test_divergence_from_the_prior():
    rng = np.random.default_rng(0)
    mean, log_deviation = rng.normal(size=(2, 5))
    prior = variational.Prior(np.array([[1.0, 1, 0, 0, 0], [0, 0, 1, 1, 0]]), 0.0, 0.1)
    posterior, draws = np.r_[mean, log_deviation], rng.normal(size=(400_000, 5))
    weights = variational.draw(posterior, prior, draws)
    gaps = stats.norm(mean, np.exp(log_deviation)).logpdf(weights) - stats.norm(0, 0.3).logpdf(
        weights
    )
    fixed = variational.divergence(posterior, prior)
    assert fixed == pytest.approx(0.1 * gaps[:, :4].sum(axis=1).mean(), rel=0.01)
    assert variational.divergence(posterior, prior._replace(learned=1.0)) < fixed
