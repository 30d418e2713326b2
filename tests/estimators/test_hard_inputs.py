"""Inputs that break other tools, with the default network."""

import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold

from condflow import ConditionalKDE, NormalizingFlowNetwork, Target, simulators
from condflow.flows import Spline

LEVELS = [0.05, 0.5, 0.95]


def fit(X, y, *args, settings=None, **kwargs):
    model = NormalizingFlowNetwork(effort="fast", random_state=0).set_params(**settings or {})
    return model.fit(X, y, *args, **kwargs)


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "town": rng.choice(["Ely", "Rye", "Wye"], n),
            "new": rng.random(n) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), unit="D"),
            "flat": 1.0,
            "empty": np.nan,
        }
    )
    effects = X["size"] + 2 * (X["town"] == "Rye") + X["new"] + 2 * (X["sold"].dt.day_of_week > 4)
    X.loc[::10, "size"] = np.nan
    y = (effects + 0.2 * rng.normal(size=n)).rename("price")
    return X, (y * 2**22).round() / 2**22  # so that adding 1e9 loses none of its digits


@pytest.fixture(scope="module")
def model(frame):
    return fit(*frame)


def test_every_kind_of_column_is_used(model, frame):
    X = (
        frame[0]
        .iloc[[1] * 5]
        .assign(size=0.0, town="Ely", new=False, sold=pd.Timestamp("2020-06-03"))
    )
    X = X.reset_index(drop=True)
    X.loc[1, "size"], X.loc[2, "town"], X.loc[3, "new"] = 1.0, "Rye", True
    X.loc[4, "sold"] = pd.Timestamp("2020-06-06")
    assert_allclose(model.predict(X), [0, 1, 2, 1, 2], atol=0.3)


def test_polars_gives_the_same_model_as_pandas(model, frame):
    X, y = frame
    columns = pl.DataFrame({name: X[name].tolist() for name in X})
    other = fit(columns, pl.Series("price", y.to_numpy()))
    assert_array_equal(other.predict(columns[:9]), model.predict(X[:9]))


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0.0), (1.0, 1e9), (1e-9, 0.0)])
def test_rescaled_target_gives_the_rescaled_model(model, frame, factor, shift):
    X, y = frame
    quantiles = fit(X, y * factor + shift).predict_quantiles(X[:50], LEVELS)
    expected = model.predict_quantiles(X[:50], LEVELS)
    assert_allclose((quantiles - shift) / factor, expected, atol=1e-4)


def test_constant_and_empty_features_may_later_vary(model, frame):
    X = frame[0][:20]
    assert_array_equal(model.predict(X.assign(flat=1e12, empty=-3.0)), model.predict(X))


def test_constant_target_warns_and_is_narrow(frame):
    with pytest.warns(UserWarning, match="constant"):
        model = fit(frame[0], np.full(600, 7.5))
    assert_allclose(model.predict_quantiles(frame[0][:5], LEVELS), 7.5, atol=1e-3)


def test_small_counts_stay_distinct_beside_huge_ones():
    rng = np.random.default_rng(0)
    counts = rng.choice([0, 1, 2, 3, 1e9], 800, p=[0.6, 0.15, 0.12, 0.11, 0.02])
    y = np.minimum(counts, 4) + 0.1 * rng.normal(size=800)
    for features in ("auto", "plain"):
        model = fit(counts[:, None], y, settings={"features": features})
        assert_allclose(model.predict([[0], [1], [2], [3]]), [0, 1, 2, 3], atol=0.1)


def test_missing_features_and_new_categories_get_a_prediction(model, frame):
    X = frame[0][:3].assign(town=["Hay", None, "Ely"], size=[0.0, 0.0, np.nan], sold=pd.NaT)
    quantiles = model.predict_quantiles(X, LEVELS)
    assert (np.diff(quantiles) > 0).all()
    assert (np.abs(quantiles - frame[1].mean()) < 3 * frame[1].std()).all()


def test_columns_are_matched_by_name(model, frame):
    X = frame[0][:20]
    assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra="x")), model.predict(X))
    with pytest.raises(ValueError, match="'town'"):
        model.predict(X.drop(columns="town"))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_targets_are_named(frame, value):
    X, y = frame
    with pytest.raises(ValueError, match=r"'price'.* row 17"):
        fit(X, y.mask(y.index == 17, value))
    with pytest.raises(ValueError, match=r"600.*599|599.*600"):
        fit(X, y[1:])


def test_a_diverged_fit_warns_and_keeps_good_weights(frame):
    X, y = frame
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model = fit(X, y, settings={"learning_rate": 1e12})
    assert model.score(X, y) > stats.norm(y.mean(), y.std()).logpdf(y).mean() - 0.1


def test_a_failed_fit_leaves_the_model_as_it_was(model, frame):
    X, y = frame
    copy = pickle.loads(pickle.dumps(model)).set_params(dropout=2.0)
    with pytest.raises(ValueError, match="dropout"):
        copy.fit(X[["size"]], 100 * y)
    assert_array_equal(copy.predict(X[:5]), model.predict(X[:5]))


@pytest.mark.parametrize("shape", ["skew", "modes"])
def test_skew_and_two_modes_are_learned(shape):
    truth = stats.Mixture([stats.Normal(mu=-2, sigma=0.4), stats.Normal(mu=1.5, sigma=0.5)])
    if shape == "skew":
        truth = stats.make_distribution(stats.gamma)(a=2)
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(-1, 1, (4000, 1)), truth.sample(4000, rng=rng)
    y = X[:, 0] + noise
    model = NormalizingFlowNetwork(random_state=0).fit(X[:2000], y[:2000])
    assert truth.logpdf(noise[2000:]).mean() - model.score(X[2000:], y[2000:]) < 0.06


def test_far_tails_are_finite(model, frame):
    dist = model.predict_dist(frame[0][:2])
    far = np.array([1e3, 1e30, 1e300])[:, None]
    for values in (dist.logpdf(far), dist.logsf(far), dist.logpdf(-far), dist.logcdf(-far)):
        assert np.isfinite(values).all()
        assert (np.diff(values, axis=0) < 0).all()


def test_row_weights_reach_the_loss_the_scaling_the_validation_and_the_score():
    rng = np.random.default_rng(0)
    X, heavy = rng.normal(size=(1200, 1)), np.arange(1200) % 2 == 0
    y, weights = np.where(heavy, 3.0, -3.0) + 0.3 * rng.normal(size=1200), np.where(heavy, 9, 1)
    model = fit(X, y, weights, settings={"target": Target(warp=False)})
    assert model.predict_dist(X).sf(0.0).mean() == pytest.approx(0.9, abs=0.03)

    latent, _ = model.target_space_.encode(y[:, None], y[:, None])
    assert np.average(latent[:, 0], weights=weights) == pytest.approx(0.0, abs=1e-6)

    each = model.predict_dist(X).logpdf(y)
    assert model.score(X, y, weights) == pytest.approx(np.average(each, weights=weights))

    def validation_nll(weights_val):
        fitted = clone(model).fit(
            X, y, weights, X_val=-X[:200], y_val=y[:200], sample_weight_val=weights_val
        )
        return min(outcome.validation_nll for outcome in fitted.recipes_)

    assert validation_nll(weights[:200]) < validation_nll(10 - weights[:200]) - 0.5


def test_rows_of_zero_weight_change_nothing(model, frame):
    X, y = frame
    padded = fit(
        pd.concat([X, X[:50]]), np.r_[y, np.full(50, 1e6)], np.r_[np.ones(600), np.zeros(50)]
    )
    assert_array_equal(padded.predict(X[:9]), model.predict(X[:9]))


def test_a_seed_gives_one_model_and_leaves_global_generators_alone(model, frame):
    X, y = frame
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    for n_jobs in (1, 3):
        assert_array_equal(fit(X, y, settings={"n_jobs": n_jobs}).predict(X), model.predict(X))
    assert not np.allclose(fit(X, y, settings={"random_state": None}).predict(X), model.predict(X))
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_pickle_clone_and_save_agree_in_a_new_process(model, frame, tmp_path):
    X, y = frame
    groups = np.arange(600) // 10
    settings = {
        "flows": ["affine", Spline(4), "planar"],
        "bayesian": "learned_prior",
        "cv": GroupKFold(2),
        "x_noise": (0.3, 4),
        "dropout": 0.1,
        "l1": 1e-4,
        "hidden_sizes": [8],
        "activation": "elu",
        "target": Target(lower=-10.0),
        "epochs": 5,
    }
    unusual = fit(X, y, groups=groups, settings=settings)
    assert_array_equal(clone(unusual).fit(X, y, groups=groups).predict(X), unusual.predict(X))
    for name, each in (("default", model), ("unusual", unusual)):
        each.save(tmp_path / name)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps((each, X, each.predict(X))))
    script = """
import pickle, sys, condflow
for name in ("default", "unusual"):
    model, X, expected = pickle.load(open(name + ".pickle", "rb"))
    loaded = condflow.load(name)
    assert (model.predict(X) == expected).all() and (loaded.predict(X) == expected).all()
    assert repr(loaded) == repr(model) and repr(loaded.history_) == repr(model.history_)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_million_rows_need_bounded_memory():
    X = np.random.default_rng(0).normal(size=(1_000_000, 1))
    model = fit(X[:300], X[:300, 0] + X[300:600, 0], settings={"n_members": 2, "features": "plain"})
    tracemalloc.start()
    try:
        probabilities = model.predict_dist(X).cdf(0.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # all rows' flow parameters alone would take 430 MB
    assert_allclose(probabilities[-5:], model.predict_dist(X[-5:]).cdf(0.0), rtol=1e-12)


def test_exact_zeros_are_a_mass_with_nothing_below():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 1))
    dist = fit(X, np.maximum(X[:, 0] + rng.normal(size=1500), 0)).predict_dist([[-0.5], [0.5]])
    assert_allclose(dist.pmf(0.0), stats.norm.cdf([0.5, -0.5]), atol=0.06)
    assert (dist.cdf(-1e-9) == 0).all()


@pytest.mark.parametrize("n", [2, 3, 8])
def test_a_handful_of_rows(n):
    X = np.arange(float(n))[:, None]
    assert np.isfinite(fit(X, np.sqrt(X[:, 0] + 2)).predict_quantiles(X, LEVELS)).all()


@pytest.mark.parametrize("name", ["concrete", "cps1988", "ames", "nyc_taxi"])
def test_real_tables_straight_from_pandas(table, name):
    X, y = (part.sample(1000, random_state=0) for part in table(name))
    model = fit(X[:750], y[:750], settings={"target": "continuous"})
    blind = stats.multivariate_normal(np.mean(y[:750], axis=0), np.cov(y[:750].T))
    assert model.score(X[750:], y[750:]) > blind.logpdf(y[750:]).mean() + 0.3


def plain_table(n, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + noise * rng.normal(size=n)


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("stray", [9999.0, -1e12])
def test_one_stray_target_stays_in_the_tail_and_spares_the_quantiles(stray):
    (X, y), (X_new, y_new) = plain_table(300), plain_table(400, 1)
    y[7] = stray
    with pytest.warns(UserWarning, match="in row 7, over 50 times"):
        model = fit(X, y)
    dist = model.predict_dist(X_new)
    assert np.std(dist.median() - y_new) < 0.6
    assert 0.85 < coverage(model, X_new, y_new) < 0.96
    assert dist.mean().mean() == pytest.approx(y.mean(), rel=0.05)
    assert Target.settle(y, Target(warp=False)) == model.target_


def test_unknown_values_widen_a_model_that_never_saw_any():
    def table(n, seed):
        X, y = plain_table(n, seed)
        town = np.random.default_rng(seed).integers(8, size=n)
        return pd.DataFrame(X, columns=list("abc")).assign(town=[f"t{k}" for k in town]), y + town

    model, (X, y) = fit(*table(1000, 0), settings={"effort": "balanced"}), table(500, 1)
    assert 0.8 < coverage(model, X.assign(a=np.nan), y) < 0.97
    assert coverage(model, X.assign(town="new"), y) > 0.8
    # A ninth town falls outside the range of eight 2 times in 9, so its interval must be wider
    # than the known towns need. Student's prediction interval, with t = 1.895, says how wide.
    widths = np.diff(model.predict_interval(X.assign(town="new"), 0.9))
    assert widths.mean() == pytest.approx(2 * 1.895 * np.sqrt(6 * 9 / 8), rel=0.1)
    mixed = X[:4].assign(a=[np.nan, *X["a"][1:4]])
    assert_allclose(model.predict(mixed)[1:], model.predict(X[1:4]))


def test_a_noisier_validation_set_sets_the_width():
    X_val, y_val = plain_table(500, 1, noise=0.55)
    model = fit(*plain_table(1000), X_val=X_val, y_val=y_val)
    assert 0.86 < coverage(model, *plain_table(2000, 2, noise=0.55)) < 0.95


def test_a_few_very_heavy_rows_get_their_weight():
    rng = np.random.default_rng(1)
    heavy = np.arange(3000) % 100 == 0
    X, y = rng.normal(size=(3000, 2)), rng.normal(size=3000) + 4 * heavy
    model = fit(X, y, np.where(heavy, 99, 1))
    assert model.predict_dist(rng.normal(size=(500, 2))).sf(2.0).mean() == pytest.approx(
        0.5, abs=0.08
    )


def test_a_dominant_group_always_trains():
    groups = np.where(np.arange(1000) < 920, -1, np.arange(1000) // 10)
    assert fit(*plain_table(1000), groups=groups).score(*plain_table(1000, 1)) > -0.45


def test_columns_that_say_nothing_give_the_marginal():
    y = np.random.default_rng(0).normal(size=300)
    for values in (["same"] * 300, [f"row {k}" for k in range(300)]):
        X = pd.DataFrame({"a": values})
        assert_allclose(fit(X, y).predict_quantiles(X[:1], LEVELS)[0], [-1.64, 0, 1.64], atol=0.3)


def test_the_largest_float_as_a_feature(model, frame):
    assert np.isfinite(model.predict(frame[0][:2].assign(size=np.finfo(float).max))).all()


def test_rows_that_are_all_open_on_one_side_are_refused():
    with pytest.raises(ValueError, match="Every row is censored"):
        fit(*plain_table(50), y_upper=np.full(50, np.inf))


@pytest.mark.parametrize("kind", [NormalizingFlowNetwork, ConditionalKDE])
def test_predicting_adds_nothing_to_a_pickle(kind):
    X, y = simulators.Econ().sample(600, random_state=0)
    model = (kind() if kind is ConditionalKDE else kind(effort="fast", random_state=0)).fit(X, y)
    before = len(pickle.dumps(model))
    means = model.predict([[0.5], [np.nan]])
    after = pickle.dumps(model)
    assert len(after) < 1.01 * before
    assert_allclose(pickle.loads(after).predict([[0.5], [np.nan]]), means, rtol=1e-12)
