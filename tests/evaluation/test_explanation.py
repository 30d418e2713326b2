import sys
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import condflow
from condflow import Distribution, NeighborKDE, explain
from condflow.evaluation import Explanation
from condflow.simulators import RotatingMoons
from condflow.simulators.base import normal


class Known:
    def __init__(self, mean):
        self.mean = mean

    def predict_dist(self, X):
        return Distribution.of(normal(self.mean(np.asarray(X)), np.ones(len(X))))


def by_definition(answer, row, background):
    """The average, over all orders, of what each column of a data frame adds."""
    values, orders = pd.Series(0.0, row.index), list(permutations(row.index))
    for order in orders:
        worth = [
            answer(background.assign(**row[list(order[:k])])).mean() for k in range(len(row) + 1)
        ]
        values[list(order)] += np.diff(worth) / len(orders)
    return values


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"size": rng.normal(size=n), "city": rng.choice(["Oslo", "Rome"], n)})
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    y = X["size"] * (1 + (X["city"] == "Rome")) + X["day"].dt.month / 4 + rng.normal(0, 0.3, n)
    X.loc[1, "size"] = np.nan
    return X, y


@pytest.fixture(scope="module")
def model(data):
    return NeighborKDE().fit(*data)


@pytest.mark.parametrize(
    ("what", "ask"),
    [
        ("mean", lambda dist: dist.mean()),
        (("quantile", 0.9), lambda dist: dist.ppf(0.9)),
        (("above", 1), lambda dist: dist.sf(1)),
        (lambda dist: dist.cdf(1) - dist.cdf(0), lambda dist: dist.cdf(1) - dist.cdf(0)),
    ],
)
def test_values_are_the_exact_shapley_values(what, ask, data, model):
    X, background = data[0][:2], data[0][10:30]
    why = explain(model, X, background=background, what=what)
    assert list(why.feature_names) == ["size", "city", "day"]
    for row in range(2):
        exact = by_definition(lambda X: ask(model.predict_dist(X)), X.iloc[row], background)
        assert_allclose(why.values[row], exact, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["NormalizingFlowNetwork", "MixtureDensityNetwork", "KernelMixtureNetwork"]
)
def test_a_networks_values_add_up_to_its_answer(name, data):
    options = {"effort": "fast", "n_members": 1, "epochs": 30, "random_state": 0}
    model = getattr(condflow, name)(**options).fit(*data)
    why = explain(model, data[0][:20])
    assert_allclose(
        why.base_values + why.values.sum(axis=1), model.predict(data[0][:20]), atol=1e-5
    )
    assert np.abs(why.values).mean(axis=0).argmax() == 0


@given(st.integers(1, 30), st.integers(1, 5), st.integers(0, 999))
def test_interactions_of_two_features_are_exact_on_the_least_budget(p, n_background, seed):
    rng = np.random.default_rng(seed)
    pairs, (X, background) = rng.normal(size=(p, p)), rng.integers(-2, 3, (2, 5, p))
    model, others = (
        Known(lambda X: np.einsum("ni,ij,nj->n", X, pairs, X)),
        background[:n_background],
    )
    why = explain(model, X, background=others, evaluations=1)
    # For a quadratic form, each feature gets its change times the gradient at the midpoint.
    exact = (X[:, None] - others) * ((X[:, None] + others) / 2 @ (pairs + pairs.T))
    assert_allclose(why.values, exact.mean(axis=1), atol=1e-9)


def test_sampled_values_approach_the_exact_ones_and_an_unused_feature_gets_nothing():
    X = np.random.default_rng(0).normal(size=(50, 9))
    model = Known(lambda X: np.exp(0.3 * X[:, :8].sum(axis=1)))
    exact = explain(model, X[:4], background=X, evaluations=2**9 * 50).values
    sampled = explain(model, X[:4], background=X).values
    assert 0 < np.linalg.norm(sampled - exact) < 0.03 * np.linalg.norm(exact)
    assert_allclose(sampled.sum(axis=1), exact.sum(axis=1))
    assert not sampled[:, 8].any()


@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, lambda X: X.to_records(index=False)])
def test_a_pipeline_is_explained_by_its_raw_columns(form, data, model):
    X, background = data[0][:3], data[0][10:30][["day", "city", "size"]]
    why = explain(make_pipeline(model), form(X), background=form(background))
    assert_allclose(why.values, explain(model, X, background=background).values, atol=1e-9)
    assert why.display_data[0, 1:].tolist() == [X["city"][0], str(X["day"][0].date())]


def test_one_of_several_targets():
    X, _ = RotatingMoons().sample(5, random_state=0)
    why = explain(RotatingMoons(), X, target=1)
    assert_allclose(
        why.base_values + why.values[:, 0], RotatingMoons().predict_dist(X).mean()[:, 1]
    )
    with pytest.raises(ValueError, match="Choose the target"):
        explain(RotatingMoons(), X)


def test_it_works_without_shap(data, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    why = explain(model, data[0][:4])
    assert isinstance(why, Explanation)
    assert why.values.shape == why.data.shape == (4, 3)


@pytest.mark.filterwarnings("ignore:::shap")
def test_shaps_plots_take_the_result(data, model):
    plots = pytest.importorskip("shap").plots
    plt.switch_backend("agg")
    why = explain(model, data[0][:15])
    drawn = [(plots.waterfall, why[0]), (plots.beeswarm, why), (plots.bar, why)]
    for plot, part in [*drawn, (plots.scatter, why[:, "city"])]:
        plot(part, show=False)
        axes = plt.gcf().axes[0]
        assert "city" in axes.get_xlabel() + "".join(t.get_text() for t in axes.get_yticklabels())
        plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"what": "mode"}, "what must be"),
        ({"what": "quantile"}, "what must be"),
        ({"what": ("quantile", 90)}, "between 0 and 1"),
        ({"what": lambda dist: 1.0}, "one number for each"),
        ({"what": lambda dist: dist.ppf(1)}, "not finite"),
        ({"evaluations": 0}, "evaluations must be"),
        ({"background": {"size": [1.0]}}, "In the background: There is no column 'city'"),
    ],
)
def test_bad_arguments_are_refused(options, message, data, model):
    with pytest.raises(ValueError, match=message):
        explain(model, data[0][:3], **options)


def test_a_lone_row_and_an_unfitted_model_are_refused(data, model):
    with pytest.raises(ValueError, match="Give background"):
        explain(model, data[0][:1])
    with pytest.raises(NotFittedError):
        explain(NeighborKDE(), data[0])
