"""Honest intervals for the future, new groups and rows unlike the training rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import TimeSeriesSplit

import condflow
from condflow import KernelMixtureNetwork, MixtureDensityNetwork, NeighborKDE
from condflow import NormalizingFlowNetwork as NFN

TRUE_WIDTH = 3.35  # of a 90% interval for a new day of `daily_weather`


def fit(X, y, network=NFN, settings=None, **data):
    return network(effort="fast", random_state=3, **settings or {}).fit(X, y, **data)


def coverage(model, X, y):
    low, high = model.predict_dist(X).interval(0.9)
    return np.mean((low <= np.asarray(y)) & (np.asarray(y) <= high))


def width(model, X):
    return np.subtract(*model.predict_dist(X).interval(0.9)[::-1])


def batches(count, size, seed, jitter=0.0):
    """Shuffled rows. A batch shares three traits, and an effect that they do not show."""
    rng = np.random.default_rng(seed)
    batch = rng.permutation(count * size) // size
    X = rng.normal(size=(count, 3))[batch] + jitter * rng.normal(size=(len(batch), 3))
    return X, X[:, 0] + rng.normal(size=count)[batch] + 0.2 * rng.normal(size=len(batch))


def walk(seed, n=400, drift=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": pd.date_range("2019-06-01", periods=n), "x": rng.normal(size=n)})
    return X, (drift + rng.normal(size=n)).cumsum() + 3 * X["x"].to_numpy()


def daily_weather(days, seed):
    """Eight stations a day. The day's forecast is off for all of them alike."""
    rng, day = np.random.default_rng(seed), np.arange(days).repeat(8)
    forecast = rng.normal(size=(days, 3))[day] + 0.03 * rng.normal(size=(len(day), 3))
    X = pd.DataFrame(forecast).add_prefix("f").assign(day=pd.to_datetime(day, unit="D"))
    return X, 2 * forecast[:, 0] + rng.normal(size=days)[day] + 0.2 * rng.normal(size=len(day))


@pytest.fixture(scope="module")
def growing():
    """A model with a gate, a horizon and a drift, and later rows."""
    X, y = walk(1, 500, drift=0.5)
    return fit(X[:400], y[:400]), X[400:], y[400:]


@pytest.mark.parametrize(("columns", "kind"), [(slice(None), "time"), (slice(3), "order")])
def test_one_fit_is_sharp_among_its_days_and_honest_after_them(columns, kind):
    X, y = daily_weather(350, 0)
    X, past, among = X.iloc[:, columns], np.arange(2800) < 2000, np.arange(2800) % 7 == 0
    model = fit(X[past & ~among], y[past & ~among])
    assert model.dependence_.kind == kind
    assert coverage(model, X[~past], y[~past]) > 0.84
    assert width(model, X[~past]).mean() < 2 * TRUE_WIDTH  # it allows for a change that never came
    assert 0.84 < coverage(model, X[past & among], y[past & among]) < 0.97
    assert np.median(width(model, X[past & among])) < 0.4 * np.median(width(model, X[~past]))


def test_new_experiments(table):
    X, y = table("airfoil")
    model = fit(X[300:], y[300:])
    assert model.dependence_ is not None
    assert coverage(model, X[:300], y[:300]) > 0.82


@pytest.mark.parametrize(
    ("network", "settings", "jitter"),
    [
        (NFN, {}, 0),
        (NFN, {}, 0.01),
        (NFN, {"n_members": 1}, 0),
        (NFN, {"bayesian": True}, 0),
        (MixtureDensityNetwork, {}, 0),
        (KernelMixtureNetwork, {}, 0),
    ],
)
def test_new_clusters(network, settings, jitter):
    X, y = batches(120, 6, 4, jitter)
    model, (X_new, y_new) = fit(X, y, network, settings), batches(1000, 1, 5)
    assert model.dependence_.kind == "clusters"
    assert 0.82 < coverage(model, X_new, y_new) < 0.96
    assert np.median(width(model, X)) < 0.6 * np.median(width(model, X_new))


@pytest.mark.filterwarnings("ignore:Censoring hid")
@pytest.mark.parametrize("form", ["two targets", "weights", "censored"])
def test_new_clusters_with_other_forms_of_target(form):
    (X, y), (X_new, y_new) = batches(120, 6, 6), batches(1000, 1, 7)
    if form == "two targets":
        noise = np.random.default_rng(0).normal(size=1720)
        model, y_new = fit(X, np.c_[y, noise[:720]]), np.c_[y_new, noise[720:]]
    elif form == "weights":
        model = fit(X, y, sample_weight=np.random.default_rng(0).integers(0, 4, 720))
    else:
        model = fit(X, np.minimum(y, 1.5), y_upper=np.where(y > 1.5, np.inf, y))
    assert model.dependence_.kind == "clusters"
    assert 0.82 < coverage(model, X_new, y_new) < 0.96


def test_what_is_stated_takes_precedence():
    X, y = batches(60, 5, 8)
    assert fit(X, y, groups=X[:, 0]).dependence_ is None
    assert fit(X, y, settings={"cv": TimeSeriesSplit(2)}).ensemble_.gate is None


def test_a_random_walk_widens_with_the_horizon():
    covered = []
    for X, y in map(walk, range(20, 26)):
        model = fit(X[:340], y[:340])
        covered.append(coverage(model, X[340:], y[340:]))
        widths = width(model, X[340:].assign(x=0.0))
        assert widths[-1] > 1.2 * widths[0]
    assert np.mean(covered) > 0.78


def test_a_drift_goes_on(growing):
    model, X, y = growing
    medians = model.predict_dist(X.assign(x=0.0)).median()
    assert medians[-1] - medians[0] == pytest.approx(0.5 * 99, rel=0.3)
    assert coverage(model, X, y) > 0.8


def test_dates_with_gaps():
    X, y = daily_weather(300, 1)
    X.loc[5::60, "day"] = pd.NaT
    absent = (np.arange(2400) // 400 == 1) | (np.arange(2400) >= 1400)
    model = fit(X[~absent], y[~absent])
    assert model.dependence_.kind == "time"
    for rows in (slice(400, 800), slice(1400, 1900)):
        assert coverage(model, X[rows], y[rows]) > 0.84
        assert width(model, X[rows]).mean() < 2 * TRUE_WIDTH


def test_a_gap_in_a_future_row_still_widens():
    X, y = daily_weather(300, 2)
    model = fit(X[:1000], y[:1000])
    lacking = X[1000:].assign(f0=np.nan)  # which more than doubles the true width
    assert coverage(model, lacking, y[1000:]) > 0.86
    assert width(model, lacking).mean() < 3 * TRUE_WIDTH


@pytest.mark.parametrize("count", [30, 250])
def test_new_levels(count):
    rng = np.random.default_rng(count)
    effects = rng.normal(size=count)
    effects = np.append(2 * stats.zscore(effects), rng.normal(0, 2, 1000))
    level = np.append(np.arange(1000) % count, count + np.arange(1000))
    x, noise = rng.normal(size=(2, 2000))
    X, y = pd.DataFrame({"x": x, "farm": [f"f{k}" for k in level]}), x + effects[level] + noise / 2
    assert 0.85 < coverage(fit(X[:1000], y[:1000]), X[1000:], y[1000:]) < 0.95


@pytest.mark.parametrize(("count", "settings"), [(0, {}), (8, {"n_members": 1}), (60, {})])
def test_a_value_that_training_seldom_missed(count, settings):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(1800, 2))
    y = X @ [3, 1] + 0.3 * rng.normal(size=1800)
    X[800 - count :, 0] = np.nan
    assert 0.85 < coverage(fit(X[:800], y[:800], NFN, settings), X[800:], y[800:]) < 0.95


def test_a_gap_that_says_something_is_not_imputed():
    rng = np.random.default_rng(9)
    X, lacking = rng.normal(size=(800, 2)), np.arange(800) % 16 == 0
    y = np.where(lacking, -4, 2 * X[:, 0]) + 0.3 * rng.normal(size=800)
    X[lacking, 0] = np.nan
    model = fit(X, y)
    assert model.predict(X[lacking]).mean() == pytest.approx(-4, abs=0.4)
    assert np.median(width(model, X[lacking])) < 3


@pytest.mark.parametrize("settings", [{}, {"features": "plain"}])
def test_a_line_goes_on_and_widens_also_if_the_rows_are_sorted(settings):
    rng = np.random.default_rng(10)
    x, far = np.sort(rng.uniform(0, 5, (600, 1)), axis=0), rng.uniform(-10, -1, (500, 1))
    model = fit(x, 7 - 3 * x[:, 0] + rng.normal(size=600), NFN, settings)
    assert model.dependence_ is None
    assert coverage(model, far, 7 - 3 * far[:, 0] + rng.normal(size=500)) > 0.85
    assert model.predict([[-5.0]])[0] == pytest.approx(22, abs=3)
    assert (np.diff(width(model, [[0.0], [-2], [-5], [-20]])) > 0).all()


def test_a_wave_is_not_taken_for_a_trend():
    rng = np.random.default_rng(11)
    x, far = rng.uniform(0, 8, (600, 1)), rng.uniform(9, 20, (500, 1))
    model = fit(x, np.cos(x[:, 0]) + 0.15 * rng.normal(size=600))
    assert coverage(model, far, np.cos(far[:, 0]) + 0.15 * rng.normal(size=500)) > 0.8
    assert np.abs(model.predict_dist(far).median()).max() < 1


def test_a_positive_target_keeps_growing():
    rng = np.random.default_rng(12)
    x = np.append(rng.uniform(0, 3, 800), rng.uniform(3.3, 5, 500))[:, None]
    y = np.exp(x[:, 0] + 0.3 * rng.normal(size=1300))
    model = fit(x[:800], y[:800])
    assert coverage(model, x[800:], y[800:]) > 0.85
    assert model.predict_dist([[4.5]]).median()[0] == pytest.approx(np.exp(4.5), rel=0.35)


def test_rows_sorted_by_the_target_do_no_harm():
    rng = np.random.default_rng(13)
    X = rng.normal(size=(1600, 3))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=1600)
    models = [fit(X[rows], y[rows]) for rows in (np.argsort(y[:600]), np.arange(600))]
    ordered, shuffled = (model.predict_dist(X[600:]).crps(y[600:]).mean() for model in models)
    assert models[0].dependence_ is None
    assert ordered < 1.03 * shuffled


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", [0, 1])
def test_huge_values_give_finite_answers(column):
    X, y = walk(14, drift=0.5)
    model, rows = fit(np.c_[np.arange(400), X["x"]], y), np.ones((4, 2))
    rows[:, column] = [1e12, -1e40, 1e300, -1.7e308]
    quantiles = model.predict_quantiles(rows, [0.05, 0.5, 0.95])
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) > 0).all()
    assert (model.novelty(rows) == 1).all()


def awkward(X):
    """Past and future rows, some with a gap and some beyond the range."""
    X = X.assign(day=X["day"] - pd.to_timedelta(np.arange(len(X)) % 2 * 200, "D"))
    return X.assign(x=X["x"] * np.resize([1, 9, np.nan], len(X)))


def test_an_answer_does_not_depend_on_its_batch(growing):
    model, X = growing[0], awkward(growing[1])
    for query in (model.predict_interval, model.novelty):
        assert_allclose(np.concatenate([query(X[i : i + 1]) for i in range(12)]), query(X)[:12])


def test_a_gate_is_saved(growing, tmp_path):
    model, X = growing[0], awkward(growing[1])
    model.save(tmp_path / "m.condflow")
    loaded = condflow.load(tmp_path / "m.condflow")
    assert loaded.dependence_ == model.dependence_
    assert loaded.ensemble_.gate.drift is not None
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_array_equal(loaded.novelty(X), model.novelty(X))


@pytest.mark.parametrize(
    "model",
    [NFN(effort="fast", random_state=0), NFN(effort="fast", features="plain"), NeighborKDE()],
    ids=["process", "plain", "kernel"],
)
def test_novelty_is_uniform_on_ordinary_rows_and_high_on_others(model):
    rng = np.random.default_rng(15)
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] + np.sin(X[:, 1]) + 0.3 * rng.normal(size=2000)
    model, new = model.set_params(random_state=0).fit(X[:1000], y[:1000]), X[1000:]
    assert stats.kstest(model.novelty(new), "uniform").statistic < 0.08
    for change in ([0, 0, 20], [np.nan, 0, 0]):
        assert model.novelty(new + change).min() > 0.99


def test_a_new_level_is_unfamiliar_and_a_known_one_is_not():
    rng = np.random.default_rng(16)
    X = pd.DataFrame({"x": rng.normal(size=1500), "c": rng.choice([*"abc"], 1500)})
    model = fit(X[:500], (X["x"] + (X["c"] == "a") + rng.normal(size=1500))[:500])
    assert np.mean(model.novelty(X[500:]) > 0.95) < 0.1
    assert model.novelty(X[500:].assign(c="z")).min() == 1


def test_the_twins_read_the_time_only_if_it_helps_ahead():
    X, y = daily_weather(125, 3)
    assert not fit(X, y).ensemble_.gate.reads_time
    assert fit(*walk(21)).ensemble_.gate.reads_time
