import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from condflow.evaluation.calibration import Event
from condflow.evaluation.features import Feature
from condflow.evaluation.segments import narrow_segments_of, periods_of, segments_of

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
        label for label, _ in segments_of(Feature("x", "category", codes, tuple("abcdefghijkl")), 8)
    ]
    assert labels == [*"abcdefkl", "(all others)", "(missing)"]


@pytest.mark.parametrize("hits", [0, 3, 31, 100])
def test_a_tally_is_a_binomial_test(hits):
    tally = Event((np.arange(100) < hits) * 1.0, np.full(100, 0.2)).tally(np.ones(100), None)
    tail = min(stats.binom.cdf(hits, 100, 0.2), stats.binom.sf(hits - 1, 100, 0.2))
    assert tally == pytest.approx((hits / 100, 0.2, 2 * tail), rel=1e-6, abs=0)


@pytest.mark.parametrize("start", range(0, 960, 37))
def test_a_narrow_segment_holds_most_of_any_stretch(start):
    segments = narrow_segments_of(Feature("x", "number", np.arange(1000.0)))
    assert max(len(rows) for _, rows in segments) == 40
    assert max(np.isin(rows, np.arange(start, start + 40)).sum() for _, rows in segments) >= 30


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("year", {"1969": [3], "2024": [1], "2025": [0]}),
        ("quarter", {"1969-Q4": [3], "2024-Q4": [1], "2025-Q1": [0]}),
        ("month", {"1969-12": [3], "2024-12": [1], "2025-01": [0]}),
        ("week", {"1970-W01": [3], "2025-W01": [0, 1]}),
        ("day", {"1969-12-31": [3], "2024-12-30": [1], "2025-01-01": [0]}),
    ],
)
def test_periods_follow_the_calendar(period, expected):
    feature = Feature("day", "date", np.array([20089.0, 20087.9, np.nan, -0.5]))
    found = [(label, sorted(rows)) for label, rows in periods_of(feature, period)]
    assert found == [*expected.items(), ("(missing)", [2])]
