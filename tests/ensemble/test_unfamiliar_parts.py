import numpy as np
import pytest
from numpy.testing import assert_allclose

from condflow.ensemble.drift import Drift
from condflow.ensemble.effects import Effects, sweeps
from condflow.ensemble.gate import Horizon

TIMES = np.arange(400.0)


@pytest.mark.parametrize("growth", [0, 4])
def test_a_horizon_finds_the_growth_of_the_variance(growth):
    horizons = np.tile(np.arange(1.0, 81), 5)
    horizon = Horizon.fit(0, TIMES, horizons, (1 + growth * horizons / 40.5) / (1 + growth))
    assert horizon.growth == pytest.approx(growth, abs=0.5)
    assert_allclose(horizon.of(np.array([[-3], [200], [np.nan], [409]])), [3, 0, 0, 10])
    assert_allclose(horizon.factor(np.array([0, 40.5])), 1)
    assert horizon.factor(np.array([8000.0])) > 3


def test_a_drift_is_found_for_each_target_and_seldom_in_a_random_walk():
    walks = np.random.default_rng(0).normal(size=(400, 200)).cumsum(axis=0)
    walks[:, 0] += 0.6 * TIMES
    drift = Drift.fit(0, TIMES, walks, np.ones(400))
    assert abs(drift.slopes[0] - 0.6) < 3 * drift.slope_errors[0]
    assert np.mean(drift.slopes[1:] != 0) < 0.12
    assert Drift.fit(0, TIMES, np.sin(TIMES / 30)[:, None], np.ones(400)) is None


def beyond(curve, distance):
    """The shift and the added standard deviation, for a column that ranges from 0 to 1."""
    values = np.linspace(0, 1, 50)[:, None]
    rows = sweeps(values, np.array([0]), np.array([[0.0], [1.0]]), np.zeros(1))
    effects = Effects.fit(values, curve(rows[:, None, ..., 0]), np.array([0.1]))
    shift, variance = effects.beyond(np.array([[distance]]))
    return shift.item(), np.sqrt(variance.item())


def test_only_a_steady_effect_goes_on():
    assert_allclose(beyond(lambda x: 3 * x, -2), (-6, 0.48))
    assert beyond(lambda x: 0 * x, 5) == (0, 0)
    shift, spread = beyond(lambda x: np.sin(9 * x), 1)
    assert shift == 0
    assert 1 < spread < beyond(lambda x: np.sin(9 * x), 100)[1] < 5
