import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import condflow
from condflow import Distribution, NeighborKDE, predict_dist
from condflow.simulators.base import normal
from tests.contract import check_distribution

SLOPES = np.array([1.0, -2.0, 0.5])


class Linear:
    def predict_dist(self, X):
        return Distribution.of(normal(np.asarray(X) @ SLOPES, np.ones(len(X))))


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "kind": ["u", "v"] * 200})
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    return X, np.maximum(2 * X["a"] + X["b"] + rng.normal(0, 0.5, n), 0)


@pytest.fixture(scope="module")
def model(data):
    return NeighborKDE().fit(*data)


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_a_linear_gaussian_model_gains_the_errors_variance(seed):
    rng = np.random.default_rng(seed)
    X, errors = rng.normal(size=(5, 3)), rng.random((5, 3)) * (rng.random((5, 1)) < 0.7)
    dist = predict_dist(Linear(), X, errors)
    truth = stats.norm(X @ SLOPES, np.sqrt(1 + errors**2 @ SLOPES**2))
    assert_allclose([dist.mean(), dist.var()], truth.stats(), atol=1e-9)
    levels = np.array([[0.05], [0.5], [0.95]])
    assert_allclose(truth.cdf(dist.ppf(levels)), levels + np.zeros(5), atol=0.02)


@pytest.mark.parametrize(
    "name", ["NormalizingFlowNetwork", "MixtureDensityNetwork", "KernelMixtureNetwork"]
)
def test_networks_agree_with_an_average_over_random_errors(name, data, tmp_path):
    X, y = data
    options = {"effort": "fast", "n_members": 1, "epochs": 30, "random_state": 0}
    getattr(condflow, name)(**options).fit(X, y).save(tmp_path / "m.condflow")
    model = condflow.load(tmp_path / "m.condflow")
    copies = X.iloc[[0] * 20_000].copy()
    copies["a"] += np.random.default_rng(0).normal(0, 0.5, len(copies))
    dist, at = model.predict_dist(X[:1], X_error={"a": 0.5}), np.array([[0.0], [0.5], [2.0]])
    assert_allclose(dist.cdf(at)[:, 0], model.predict_dist(copies).cdf(at).mean(axis=1), atol=0.02)
    assert dist.pmf(0) == pytest.approx(dist.cdf(0))


def test_the_result_is_a_whole_distribution(data, model):
    dist = model.predict_dist(data[0][:3], X_error={"a": 0.3, "day": 20})
    check_distribution(dist, rows=1)
    assert_array_equal(pickle.loads(pickle.dumps(dist)).cdf(1.0), dist.cdf(1.0))


def test_every_form_of_the_errors_gives_the_same_answer(data, model):
    X, both = data[0][:6], {"b": np.full(6, 0.4), "a": np.full(6, 0.4)}
    forms = [0.4, [0.4, 0.4, 0, 0], np.tile([0.4, 0.4, 0, 0], (6, 1)), {0: 0.4, "B": 0.4}]
    forms += [pd.DataFrame(both), pl.DataFrame(both), pd.Series({"b": 0.4, "a": 0.4})]
    expected = model.predict_dist(X, both).cdf(1.0)
    for form in forms:
        assert_allclose(model.predict_dist(X, form).cdf(1.0), expected)
    assert np.abs(expected - model.predict_dist(X).cdf(1.0)).max() > 0.01


def test_rows_do_not_depend_on_each_other_and_exact_ones_stay(data, model):
    X = data[0][:4].assign(a=[0.1, 0.2, np.nan, 0.3])
    found = model.predict_dist(X, {"a": [0, 0.5, np.nan, 1.0]}).ppf(0.8)
    assert_allclose(found[[0, 2]], model.predict_dist(X).ppf(0.8)[[0, 2]], atol=1e-7)
    assert_allclose(found[3], model.predict_dist(X[3:], {"a": 1.0}).ppf(0.8), atol=1e-7)


def doubled(X):
    return 2 * np.asarray(X, dtype=float)


@pytest.mark.parametrize("form", [lambda X: X, pd.DataFrame.to_numpy, pl.from_pandas])
def test_errors_pass_through_pipelines_and_searches(form, data):
    X, y = form(data[0][["a", "b"]]), data[1]
    pipeline = make_pipeline(FunctionTransformer(doubled), NeighborKDE())
    search = GridSearchCV(pipeline, {}, cv=2).fit(X, y)
    inner = search.best_estimator_[-1].predict_dist(doubled(X[:5]), [0.6, 0.2])
    assert_allclose(predict_dist(search, X[:5], [0.3, 0.1]).cdf(1.0), inner.cdf(1.0))


def test_several_targets(data):
    X, y = data[0][["a", "b"]], np.column_stack([data[0]["a"] + data[0]["b"], data[0]["a"]])
    model = NeighborKDE().fit(X, y)
    noisy, exact = model.predict_dist(X[:2], {"a": 0.7}), model.predict_dist(X[:2])
    assert (noisy.cov()[:, 0, 1] > exact.cov()[:, 0, 1] + 0.2).all()
    assert_allclose(noisy.cdf(noisy.ppf(0.9)), 0.9)
    assert_allclose(model.predict(X[:2], return_std=True), [exact.mean(), exact.std()])


def test_predict_gives_the_standard_deviation_also_through_a_pipeline(data, model):
    X, dist = data[0][:5], model.predict_dist(data[0][:5])
    assert_allclose(make_pipeline(model).predict(X, return_std=True), [dist.mean(), dist.std()])


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ({"kind": 1}, "'kind', which is a category"),
        ({"c": 1}, "X_error: There is no column 'c'"),
        ({"a": [0.1, -1, 0]}, "'a' is -1 in row 1"),
        ({"b": [0.1, 0, np.nan]}, "'b' is nan in row 2"),
        ({"a": [1, 2]}, "each of the 3 rows"),
        ({"a": "much"}, "must be numbers"),
        ([1, 2, 3], r"has shape \(3,\)"),
    ],
)
def test_bad_errors_are_refused(errors, message, data, model):
    with pytest.raises(ValueError, match=message):
        model.predict_dist(data[0][:3], errors)


def test_errors_of_dates_are_refused_through_a_pipeline(data, model):
    with pytest.raises(ValueError, match="dates in 'day' through a Pipeline"):
        predict_dist(make_pipeline(model), data[0][:3], {"day": 1})
