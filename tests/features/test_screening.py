import numpy as np
import pytest

from condflow import NormalizingFlowNetwork
from condflow.features.screening import relevant_columns


def found(x, y, weights=None, rows=None):
    rows = np.arange(len(x)) if rows is None else rows
    weights = np.ones(len(x)) if weights is None else weights
    return set(np.flatnonzero(relevant_columns(x, rows, y.reshape(len(x), -1), weights)))


def test_every_kind_of_effect_is_found_among_idle_columns():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(3000, 200)), rng.normal(size=3000)
    x[:, 5], x[:, 6], x[:, 7] = rng.random(3000) < 0.03, rng.random(3000) > 0.03, 1.0
    y = 3 * x[:, 0] + np.cos(2 * x[:, 1]) + x[:, 2] * x[:, 3] + 2 * (x[:, 5] + x[:, 6])
    kept = found(x, y + 0.5 * np.exp(0.5 * x[:, 4]) * noise)
    assert kept >= set(range(7)) and len(kept) <= 10 and 7 not in kept


@pytest.mark.parametrize("n", [2, 30, 2000])
def test_few_columns_pass_when_none_matters(n):
    rng = np.random.default_rng(n)
    assert len(found(rng.normal(size=(n, 300)), rng.standard_cauchy((n, 2)))) <= 3


def test_only_the_given_rows_count_and_by_their_weight():
    rng = np.random.default_rng(1)
    x, first = rng.normal(size=(1000, 20)), np.arange(1000) < 500
    y = np.where(first, x[:, 0], x[:, 1]) + 0.3 * rng.normal(size=1000)
    assert found(x, y) >= {0, 1}
    assert found(x, y, rows=np.flatnonzero(first)) & {0, 1} == {0}
    assert found(x, y, weights=np.where(first, 1e-6, 2.0)) & {0, 1} == {1}


def test_a_fit_sees_through_idle_columns_and_stays_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2600, 60))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=2600)
    model = NormalizingFlowNetwork(effort="fast", random_state=0).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > -0.215 - 0.25  # the truth's score
    low, high = model.predict_interval(X[600:]).T
    assert 0.86 < np.mean((low < y[600:]) & (y[600:] < high)) < 0.94

    narrow = model.fit(X[:600, :10], y[:600])
    assert [outcome.recipe.name for outcome in narrow.recipes_] == ["scouted", "sharp"]
