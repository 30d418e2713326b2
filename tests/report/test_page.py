"""What the report says. Charts are drawn only where a test is about them."""

import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import condflow
from condflow import simulators
from condflow.evaluation import LinearBaseline, NoFeaturesBaseline
from condflow.report import page, render_report


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(page, "chart", lambda *args, **settings: "")


def words(report, section=None):
    if section:
        report = re.search(f'<section id="{section}".*?</section>', report, re.S)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", report)).split())


def linear_table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.normal(size=n), "town": rng.choice([*"abcde"], n)})
    return X, pd.Series(3 * X["size"] + rng.normal(size=n), name="rent")


@pytest.fixture(scope="module")
def linear():
    return LinearBaseline().fit(*linear_table(3000, seed=1))


@pytest.mark.usefixtures("no_charts")
def test_example_rows_show_what_each_feature_adds(linear):
    text = words(render_report(linear, *linear_table(300), baselines={}), "examples")
    pattern = r"average row (\S+) size: (\S+) (\S+) town: \w (\S+) mean (\S+)"
    base, size, of_size, of_town, mean = np.array(re.findall(pattern, text)[-1], dtype=float)
    assert base + of_size + of_town == pytest.approx(mean, abs=0.02)
    assert of_size == pytest.approx(3 * size - base, abs=0.15)


@pytest.mark.usefixtures("no_charts")
class TestVerdict:
    def test_the_true_model_holds_up_and_beats_cross_validated_baselines(self):
        truth = simulators.HeteroscedasticSine()
        X, y = truth.sample(600, 0)
        text = words(render_report(truth, X, y))
        assert "This model holds up" in text
        assert "clearly better than both simple baselines" in text
        z = (y - 4 * np.sin(X[:, 0])) / np.where(X[:, 0] <= 0, 1.5, 0.5)
        assert f"held {round(100 * np.mean(np.abs(z) < stats.norm.ppf(0.95)), 1):g}%" in text

    def test_narrow_intervals_are_not_to_be_relied_on(self, linear):
        X, y = linear_table(500)
        text = words(render_report(linear, X, 2 * y - 3 * X["size"], baselines={}), "verdict")
        assert "Do not rely on this model" in text
        assert "too narrow" in text

    def test_a_better_baseline_is_named(self, linear):
        X, y = linear_table(300)
        poor = NoFeaturesBaseline().fit(X, y)
        text = words(render_report(poor, X, y, baselines={"line": linear}), "verdict")
        assert "Do not rely on this model The simple baseline 'line' does clearly better" in text

    def test_a_fault_in_one_segment_is_found(self, linear):
        X, y = linear_table(1000)
        text = words(render_report(linear, X, y + 0.7 * (X["town"] == "c"), baselines={}))
        assert "One segment is off: where 'town' is c, predictions are too low" in text

    def test_a_fault_in_a_feature_that_the_model_ignores_gets_a_panel(self):
        rng = np.random.default_rng(0)
        X = pd.DataFrame(rng.normal(size=(3000, 12))).add_prefix("x")
        y = X.iloc[:, :11].sum(axis=1) + rng.normal(size=3000)
        model = LinearBaseline().fit(X[1000:], y[1000:])
        report = render_report(model, X[:1000], (y + 4 * (X["x11"] > 1.75))[:1000], baselines={})
        assert "where 'x11' is" in words(report, "verdict")
        assert "y by x11" in words(report, "features")
        assert all(f" {name}: " in words(report, "averages") for name in X)

    def test_predicted_and_observed_means_show_though_all_is_well(self, linear):
        X, y = linear_table(500)
        predicted = linear.predict(X)
        shown = re.search(
            r"rent fine (\S+) (\S+) ± (\S+)", words(render_report(linear, X, y, baselines={}))
        )
        expected = predicted.mean(), y.mean(), stats.sem(y - predicted)
        assert list(map(float, shown.groups())) == pytest.approx(expected, rel=0.05)

    def test_all_rows_of_a_joint_model_are_searched(self, monkeypatch):
        monkeypatch.setattr(page, "MAX_JOINT_CELLS", 0)
        monkeypatch.setattr(page, "MIN_JOINT_ROWS", 20)
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(6000, 1)), rng.normal(size=(6000, 2)) @ [[1, 0.95], [0, 0.31]]
        model = LinearBaseline().fit(X[:500], y[:500])
        y[5555] = 1.5, -1.5  # usual for each target alone
        assert "features 5555 " in words(render_report(model, X, y, baselines={}), "surprises")

    def test_rows_without_weight_do_not_count(self, linear):
        X, y = linear_table(600)
        wrong = np.arange(600) % 2
        report = render_report(linear, X, y + 50 * wrong, sample_weight=1 - wrong, baselines={})
        assert "300 weighted rows" in words(report)
        assert "This model holds up" in words(report)

    def test_copies_of_a_row_are_no_further_evidence(self, linear):
        X, y = linear_table(30)
        rows = np.arange(30).repeat(50)
        alone = render_report(linear, X.iloc[rows], y.iloc[rows], baselines={})
        grouped = render_report(linear, X.iloc[rows], y.iloc[rows], baselines={}, groups=rows)
        assert "segments are off" in words(alone)
        assert "No segment" in words(grouped)
        few = render_report(linear, X, y, baselines={}, groups=np.arange(30) % 3)
        assert "come from only 3 groups" in words(few)

    def test_a_wrong_correlation_shows_though_each_target_is_right(self):
        rng = np.random.default_rng(0)
        X, noise = rng.normal(size=(1200, 1)), rng.normal(size=(1200, 2)) @ [[1, 0.95], [0, 0.31]]
        model = LinearBaseline().fit(X[:1000], noise[:1000])
        text = words(
            render_report(model, X[1000:], noise[1000:] * [1, -1], baselines={}), "verdict"
        )
        assert re.search(
            r"all targets together held [\d.]+% of the outcomes: they are too narrow", text
        )
        assert text.count("right.") == 2

    def test_masses_ruled_out_values_and_new_categories(self):
        X, y = linear_table(1500)
        model = LinearBaseline().fit(X[500:], y[500:].clip(lower=0))
        X, y = X[:500].replace({"a": "z"}), y[:500].clip(lower=0)
        y[17] = -4
        report = render_report(model, X, y)
        assert "rules out the outcome of 1 of these rows" in words(report)
        assert "never saw, in 'town'" in words(report)
        assert re.search(rf"exactly 0 fine [\d.]+% {np.mean(y == 0):.1%}", words(report))
        assert "features 17 ruled out -4 " in words(report, "surprises")
        assert "inf" not in words(report, "scores")

    def test_a_large_table_is_sampled_but_searched_in_full(self, linear, monkeypatch):
        monkeypatch.setattr(page, "MAX_ROWS", 200)
        X, y = linear_table(100_000)
        y[77_777] = 500
        report = render_report(linear, X, y, baselines={})
        assert "features 77777 under 1 in a billion 500 " in words(report, "surprises")
        assert "a random sample of 200 of the 100,000 rows" in words(report)

    def test_the_most_surprising_row_has_its_label_and_its_odds(self):
        X, y = simulators.Econ().sample(100, 0)
        X[40], y[40] = 0, stats.norm.isf(1e-6)
        report = render_report(simulators.Econ(), X, y, row_labels=range(2, 102), baselines={})
        assert "features 42 1 in 1,000,000 " in words(report, "surprises")

    def test_the_features_that_matter_are_found_in_a_wide_table(self):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(700, 120))
        y = 5 * X[:, 111] + 2 * X[:, 3] + rng.normal(size=700)
        model = LinearBaseline().fit(X[100:], y[100:])
        text = words(render_report(model, X[:100], y[:100], baselines={}), "importance")
        assert re.findall(r"x\d+", text)[:2] == ["x111", "x3"]
        assert "Of 120 features, the 40" in text

    @pytest.mark.parametrize(
        "model",
        [
            condflow.ConditionalKDE(),
            condflow.NeighborKDE(),
            condflow.LeastSquaresCDE(),
            make_pipeline(StandardScaler(), LinearBaseline()),
        ],
        ids=lambda model: type(model).__name__,
    )
    def test_other_estimators(self, model):
        X, y = simulators.Econ().sample(200, 0)
        model.fit(X[50:], y[50:])
        scores = words(render_report(model, X[:50], y[:50], baselines={}), "scores")
        nll = -condflow.predict_dist(model, X[:50]).logpdf(y[:50]).mean()
        assert float(re.search(r"this model (\S+)", scores)[1]) == pytest.approx(nll, abs=0.01)


def test_one_row_with_a_missing_feature_from_polars(linear):
    X = pl.DataFrame({"town": ["a"], "size": [float("nan")], "note": ["unused"]})
    text = words(render_report(linear, X, [0.5]))
    assert "rests on 1 row" in text
    assert "too few to fit any" in text
    assert "unused" not in text


def test_several_targets_of_mixed_kinds_along_a_date():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=300, tz="Europe/Oslo")})
    y = pd.DataFrame({"guests": rng.poisson(3, 300), "rain": rng.normal(size=300).clip(min=0)})
    model = LinearBaseline().fit(X, y)
    text = words(render_report(model, X[:30], y[:30].iloc[:, ::-1], baselines={}))
    assert "Target guests : whole numbers" in text
    assert f"2024-01-01 to 2024-01-15 fine 15 {model.predict(X[:15])[:, 1].mean():.3g}" in text


def test_bad_input_is_named(linear):
    X, y = linear_table(50)
    with pytest.raises(ValueError, match="row_labels must name each of 50 rows"):
        render_report(linear, X, y, row_labels=[1])
    with pytest.raises(ValueError, match="missing value in row 49"):
        render_report(linear, X, y.shift(-1))
    with pytest.raises(ValueError, match="cannot be named"):
        render_report(linear, X, y, baselines={"this model": linear})
