import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from condflow.ensemble.temperature import LOG_TEMPERATURES, target_offsets
from condflow.flows import chain_of
from condflow.nn.mixture_heads import MixtureHead
from condflow.nn.model import NormalizingFlow


def test_only_a_target_that_differs_beyond_chance_gets_an_offset():
    deviations = np.array([1.02, 1.0, 0.1, 0.97, 1.0])
    assert_allclose(target_offsets(deviations**2, 300), [0, 0, np.log(0.1), 0, 0], atol=1e-12)


@pytest.mark.parametrize("deviations", [[1.0, 0.05], [1.1, 0.03, 0.03]])
def test_what_the_offsets_leave_is_one_temperature_on_the_grid(deviations):
    left = np.log(deviations) - target_offsets(np.square(deviations), 1000)
    assert np.ptp(left) < 0.05
    assert LOG_TEMPERATURES[0] < left[0] < LOG_TEMPERATURES[-1]


HEADS = [NormalizingFlow(chain_of(["affine", "triangular"], 2)), MixtureHead(2, 0.0, 1)]


@pytest.mark.parametrize("head", HEADS, ids=["flow", "mixture"])
def test_each_target_is_tempered_alike_in_training_and_in_queries(head):
    rng = np.random.default_rng(0)
    y, log_temperature = rng.normal(size=(2, 5)), np.array([0.3, -0.8]).reshape(2, 1, 1)
    raw = np.repeat(0.3 * rng.normal(size=(head.n_raw, 1, 1)), 5, axis=2)
    shared = head.initial_shared(y.T, rng).reshape(-1, 1, 1)
    trained = head.log_likelihood(raw, shared, y, None, log_temperature)[0]
    density = head.density(raw, shared, log_temperature, np.ones(1))
    assert_allclose(density.logpdf(y.T[None])[0], trained, rtol=1e-6)

    scores = np.sqrt(head.squared_scores(raw, shared, y)[:, 0])
    change = stats.norm.logpdf(scores, scale=np.exp(log_temperature[:, 0])) - stats.norm.logpdf(
        scores
    )
    assert_allclose(trained - head.log_likelihood(raw, shared, y, None)[0], change.sum(axis=0))
