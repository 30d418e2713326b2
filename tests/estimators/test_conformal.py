import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condflow import ConditionalKDE, Conformal, Target, load
from condflow.estimators.baselines import LinearBaseline

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (1200, 1))
noise = rng.standard_normal((1200, 2))
y = 3 * X[:, 0] + noise[:, 0]


def covers(intervals, y):
    inside = (intervals[:, 0] <= y) & (y <= intervals[:, 1])
    return inside if inside.ndim == 1 else inside.all(axis=1)


@pytest.fixture(scope="module")
def poor():
    """Off centre, too narrow, and blind to x."""
    return LinearBaseline().fit(X[:200], 1 + 0.5 * noise[:200, 1])


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(("coverage", "expected"), [(0.9, 18), (0.72, 15)])
def test_leaving_out_each_row_in_turn_covers_exactly_the_promised_number(d, coverage, expected):
    # Of 20 rows, ceil(20 * coverage) conform with the other 19, whatever the model.
    targets = (y[:, None] * [1, 2] + noise)[:, :d].squeeze()
    model = LinearBaseline().fit(X[:200], 1 + 0.5 * targets[-200:])
    counts = np.zeros(2)
    for row in range(20):
        others, one = np.delete(np.arange(20), row), [row]
        conformal = Conformal(model).fit(X[others], targets[others])
        counts[0] += covers(conformal.predict_interval(X[one], coverage), targets[one])[0]
        counts[1] += conformal.predict_region(X[one], coverage).contains(targets[one])[0]
    assert counts.tolist() == [expected, expected]


def test_mean_coverage_over_random_splits(poor):
    shares, rng = [], np.random.default_rng(1)
    for _ in range(200):
        calibration, test = np.split(rng.permutation(len(y)), [30])
        conformal = Conformal(poor).fit(X[calibration], y[calibration])
        shares.append(covers(conformal.predict_interval(X[test]), y[test]).mean())
    assert abs(np.mean(shares) - 28 / 31) < 3 * stats.sem(shares)


@pytest.mark.parametrize("tied", [np.rint(np.abs(y)), np.maximum(y - 2, 0)])
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_ties_are_covered_at_least_as_promised(tied, coverage):
    conformal = Conformal(LinearBaseline().fit(X[:900], tied[:900])).fit(X[900:], tied[900:])
    intervals = conformal.predict_interval(X[900:], coverage)
    assert covers(intervals, tied[900:]).mean() >= coverage
    assert conformal.predict_region(X[900:], coverage).contains(tied[900:]).mean() >= coverage
    assert intervals.min() >= 0


def test_values_that_the_model_rules_out_make_the_answer_unbounded():
    model = LinearBaseline(target=Target(lower=0)).fit(X, np.abs(y))
    conformal = Conformal(model).fit(X[:100], y[:100])
    assert conformal.predict_interval(X[:1]).tolist() == [[-np.inf, np.inf]]
    assert conformal.predict_region(X[:100]).contains(y[:100]).all()


def test_each_group_gets_its_own_coverage(poor):
    groups = np.where(X[:, 0] > 0.6, "east", "west")
    conformal = Conformal(poor).fit(X, y, pd.Series(groups))
    overall = covers(conformal.predict_interval(X), y)
    own = covers(conformal.predict_interval(X, groups=groups), y)
    regions = conformal.predict_region(X[:600], groups=groups[:600]).contains(y[:600])
    assert overall[groups == "east"].mean() > 0.97
    for group in ("east", "west"):
        assert own[groups == group].mean() == pytest.approx(0.9, abs=0.01)
        assert regions[groups[:600] == group].mean() == pytest.approx(0.9, abs=0.04)


def test_a_region_leaves_out_the_valley_between_two_modes():
    modes = np.sign(noise[:, 0]) * 2 + 0.3 * noise[:, 1]
    model = ConditionalKDE(bandwidth=0.1).fit(X[:600], modes[:600])
    conformal = Conformal(model).fit(X[600:], modes[600:])
    region = conformal.predict_region(X[:20])
    assert not region.contains(0).any()
    assert region.size.mean() < 0.6 * np.diff(conformal.predict_interval(X[:20])).mean()


def test_too_few_rows_are_said_plainly(poor):
    conformal = Conformal(poor).fit(X[:18], y[:18], ["a"] * 9 + ["b"] * 8 + ["c"])
    assert np.isfinite(conformal.predict_interval(X[:1], groups=["a"])).all()
    with pytest.raises(ValueError, match="needs at least 19 calibration rows, but there are 18"):
        conformal.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match="at least 9 calibration rows, but group 'b' has 8"):
        conformal.predict_region(X[:2], groups=["a", "b"])
    with pytest.raises(ValueError, match="group 'new' has 0"):
        conformal.predict_interval(X[:1], groups=["new"])


def test_misuse_is_named(poor):
    with pytest.raises(NotFittedError):
        Conformal(poor).predict_interval(X)
    conformal = Conformal(poor).fit(X, y)
    with pytest.raises(ValueError, match="between 0 and 1"):
        conformal.predict_interval(X, 90)
    with pytest.raises(ValueError, match="`groups` in fit"):
        conformal.predict_interval(X[:1], groups=[1])


def test_a_pipeline_gives_the_intervals_of_its_model():
    models = LinearBaseline(), make_pipeline(StandardScaler(), LinearBaseline())
    plain, piped = (Conformal(m.fit(X[:600], y[:600])).fit(X[600:], y[600:]) for m in models)
    np.testing.assert_allclose(piped.predict_interval(X), plain.predict_interval(X), atol=1e-6)


def test_save_and_load(poor, tmp_path):
    groups = np.where(X[:, 0] > 0, "east", "west")
    conformal = Conformal(poor).fit(X, y, groups)
    conformal.save(tmp_path / "conformal.condflow")
    loaded = load(tmp_path / "conformal.condflow")
    expected = conformal.predict_interval(X, groups=groups)
    np.testing.assert_array_equal(loaded.predict_interval(X, groups=groups), expected)


def test_a_date_is_one_group_in_any_unit(poor):
    days = pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02"] * 50)).astype("datetime64[ns]")
    conformal = Conformal(poor).fit(X[:100], y[:100], groups=days)
    expected = conformal.predict_interval(X[:100], groups=days)
    for same in (days.astype("datetime64[us]"), list(days), days.dt.date):
        np.testing.assert_array_equal(conformal.predict_interval(X[:100], groups=same), expected)
