"""With scikit-learn's wrappers, shap, and tables that are no frames."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condflow import evaluation, load, plots, predict_dist
from condflow.evaluation import LinearBaseline

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 2)), columns=["a", "b"])
Y = X.a.to_numpy() + RNG.normal(size=80)


class Double(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return 2 * X


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_pipelines_with_a_stateless_step_and_frozen_ones(wrap):
    pipeline = make_pipeline(StandardScaler(), "passthrough", Double(), LinearBaseline()).fit(X, Y)
    model = wrap(pipeline)
    assert_array_equal(predict_dist(model, X).mean(), pipeline.predict(X))
    assert evaluation.scorer()(model, X, Y) == pytest.approx(pipeline.score(X, Y))
    found = evaluation.compare({"it": model}, X, Y, cv=2, sample_weight=np.ones(80))
    is_frozen = found.scores["it"]["nll"].mean == pytest.approx(-pipeline.score(X, Y))
    assert is_frozen == (wrap is FrozenEstimator)


def test_shap_may_clear_the_feature_names():
    model = LinearBaseline().fit(X, Y)
    predict = deepcopy(model.predict)  # as shap's KernelExplainer does
    predict.__self__.feature_names_in_ = None
    assert_array_equal(predict(X.to_numpy()), model.predict(X))
    assert_array_equal(predict(X[["b", "a"]]), model.predict(X))
    with pytest.raises(AttributeError, match="set by fit"):
        model.feature_names_in_ = ["b", "a"]


@pytest.mark.parametrize(
    "table",
    [X.to_dict("list"), X.to_dict("records"), X.to_records(index=False), sparse.coo_matrix(X)],
    ids=["columns", "records", "record array", "sparse"],
)
def test_every_form_of_table_is_evaluated_and_drawn(table):
    model = LinearBaseline().fit(table, Y)
    found, expected = (evaluation.permutation_importance(model, x, Y) for x in (table, X))
    assert_allclose(found.density, expected.density)
    assert (
        evaluation.compare([], table, Y, cv=2).scores == evaluation.compare([], X, Y, cv=2).scores
    )
    plots.heatmap(model, table, feature=0, ax=Figure().subplots())


def test_a_saved_model_ignores_a_column_that_was_empty(tmp_path):
    LinearBaseline().fit(X.assign(note=np.nan), Y).save(tmp_path / "model")
    found = load(tmp_path / "model").predict(X.assign(note="late"))
    assert_allclose(found, LinearBaseline().fit(X, Y).predict(X))
