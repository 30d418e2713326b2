import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from condflow.targets.extremes import Exceedances, ParetoTail, fit_pareto, fit_tail


def fitted(x, limit=np.inf, **options):
    return fit_tail(np.minimum(x, limit), x < limit, np.ones(len(x)), **options)


def test_the_hazard_and_likelihood_are_scipys():
    tail, truth = ParetoTail(2.0, 0.1, 3.0, 0.4), stats.genpareto(0.4, 2, 3)
    x, exact = np.array([2.5, 7.0, 90.0]), np.array([True, False, True])
    assert_allclose(tail.cumulative_hazard(x), -truth.logsf(x))
    assert_allclose(tail.above(2.5).cumulative_hazard(x), truth.logsf(2.5) - truth.logsf(x))
    expected = np.where(exact, truth.logpdf(x), truth.logsf(x)) @ [1, 2, 3]
    assert tail.log_likelihood(Exceedances(2, 0.1, x, exact, np.array([1, 2, 3]))) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("censored", [0.0, 0.05])
@pytest.mark.parametrize("shape", [0.15, 0.4, 0.7])
def test_the_fit_is_scipys_maximum_likelihood(shape, censored):
    truth = stats.genpareto(shape, scale=50)
    x, limit = truth.rvs(4000, random_state=2), truth.isf(censored)
    tail = fit_pareto(Exceedances(0, 1, np.minimum(x, limit), x < limit, np.ones(4000)), 1.0)
    sample = stats.CensoredData.right_censored(np.minimum(x, limit), x > limit)
    best_shape, _, best_scale = stats.genpareto.fit(sample, 0.3, floc=0, scale=50)
    assert tail.shape == pytest.approx(best_shape, abs=0.02)
    assert tail.scale == pytest.approx(best_scale, rel=0.02)


@pytest.mark.parametrize("censored", [0.0, 0.005])
@pytest.mark.parametrize("truth", [stats.genpareto(0.6), stats.t(2), stats.invweibull(2)])
def test_a_power_law_is_carried_far_beyond_the_data(truth, censored):
    middle, far, ratios = truth.median(), truth.isf(1e-6), []
    for seed in range(9):
        tail = fitted(truth.rvs(5000, random_state=seed) - middle, truth.isf(censored) - middle)
        ratios.append(tail.share * np.exp(-tail.cumulative_hazard(far - middle)) / 1e-6)
    assert 0.4 < np.median(ratios) < 2.5


def test_the_threshold_rises_past_a_body_of_another_shape():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 10, 9000), 10 + stats.genpareto(0.5, scale=20).rvs(1000, rng)]
    tail = fitted(x)
    assert tail.start > 9
    assert tail.shape == pytest.approx(0.5, abs=0.12)


def test_the_shape_keeps_to_its_limits_and_needs_some_rows():
    rng = np.random.default_rng(0)
    assert 0 < fitted(rng.random(2000)).shape < 0.02
    assert fitted(rng.pareto(1.0, 2000), max_shape=0.4).shape == pytest.approx(0.4)
    assert fitted(np.r_[np.full(100, -1.0), 1, 2, 3]) is None
