import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from condflow import simulators
from condflow.evaluation.calibration import Event
from condflow.plots.features import Feature
from condflow.report.evidence import Evidence
from condflow.report.segments import check_segments, segments_of

CELLS = st.floats(-1e9, 1e9) | st.integers(0, 12).map(float) | st.just(np.nan)


@given(st.lists(CELLS, min_size=1, max_size=60), st.integers(1, 20))
def test_every_row_is_in_one_segment(values, copies):
    segments = segments_of(Feature("x", "number", np.repeat(values, copies)))
    rows = np.concatenate([segment.rows for segment in segments])
    assert sorted(rows) == list(range(len(values) * copies))


def test_labels_tell_close_values_apart():
    feature = Feature("latitude", "number", np.linspace(40.7, 40.78, 81))
    assert [label for label, _ in segments_of(feature)] == ["40.7 to 40.74", "40.74 to 40.78"]


def test_rare_categories_share_a_segment():
    codes = np.r_[np.arange(12), 10, 11, np.nan]
    labels = [
        label for label, _ in segments_of(Feature("x", "category", codes, tuple("abcdefghijkl")))
    ]
    assert labels == [*"abcdefkl", "(all others)", "(missing)"]


@pytest.mark.parametrize("hits", [0, 3, 31, 100])
def test_a_tally_is_a_binomial_test(hits):
    truth = simulators.Econ()
    evidence = Evidence.gather(truth, *truth.sample(100, 0), None, None, None)
    tally = evidence.tally(Event((np.arange(100) < hits) * 1.0, np.full(100, 0.2)))
    tail = min(stats.binom.cdf(hits, 100, 0.2), stats.binom.sf(hits - 1, 100, 0.2))
    assert tally == pytest.approx((hits / 100, 0.2, 2 * tail), rel=1e-6, abs=0)


def test_a_true_model_is_rarely_faulted():
    truth, alarms = simulators.Econ(), 0
    for seed in range(60):
        evidence = Evidence.gather(truth, *truth.sample(400, seed), None, None, None)
        checks = check_segments(evidence, evidence.features.each[0], evidence.forecasts[0])
        alarms += any(check.fault(len(checks)) for check in checks)
    assert alarms <= 2
