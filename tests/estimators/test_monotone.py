from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condflow import load
from tests.estimators.constrained import NETWORKS, quick, table

SIGNS = {"age": 1, "power": -1}
LEVELS = np.array([1e-4, 0.05, 0.3, 0.5, 0.8, 0.99, 1 - 1e-4])[:, None]
CASES = ["nfn", "mdn", "kmn", "zeros", "series", "truncated", "counts", "losses"]


@cache
def fitted(case):
    """The truth breaks both constraints, so that only the construction can keep them."""
    X, _, rng = table(700)
    X = X.assign(time=np.arange(len(X)), years=rng.uniform(0.1, 1, len(X)))
    wave = np.sin(4 * X["age"]) + X["age"] + 0.5 * np.cos(2 * X["power"]) * (X["zone"] == "a")
    y = (wave + (0.6 + 0.5 * X["age"]) * rng.normal(size=len(X))).to_numpy()
    X.loc[:200, "power"] = np.nan
    kind, settings, arguments = NETWORKS[CASES.index(case) % 3], {}, {}
    if case == "zeros":
        y = np.append(1e4, np.maximum(np.exp(y) - 1, 0)[1:])  # with an outlier
    elif case == "series":
        y = y + np.cumsum(rng.normal(size=len(X)))
    elif case == "truncated":
        arguments = {"truncation": (y - rng.exponential(size=len(X)), None)}
    elif case in ("counts", "losses"):
        y, settings = rng.poisson(np.exp(y) * X["years"]), {"exposure": "years"}
        y = rng.gamma(y, 100) if case == "losses" else y
    return quick(kind, monotonic_cst=SIGNS, **settings).fit(X, y, **arguments)


values = st.floats(-3, 3) | st.floats(-1e9, 1e9)
rows = st.fixed_dictionaries(
    {
        "age": values | st.just(np.nan),
        "power": values | st.just(np.nan),
        "zone": st.sampled_from(["a", "b", "new", None]),
        "time": st.floats(-500, 3000) | st.just(np.nan),
        "years": st.floats(0.001, 5),
    }
)


@pytest.mark.filterwarnings("ignore:Target 'y' is 10000")
@pytest.mark.parametrize("case", CASES)
@given(row=rows, column=st.sampled_from(list(SIGNS)), path=st.lists(values, min_size=1, max_size=6))
def test_every_quantile_moves_one_way(case, row, column, path):
    path = np.sort([*path, *np.linspace(-1.5, 1.5, 13)])
    dist = fitted(case).predict_dist(pd.DataFrame([row | {column: value} for value in path]))
    quantiles = dist.ppf(LEVELS)
    assert np.isfinite(quantiles).all()
    rounding = 1e-8 * (1 + np.abs(quantiles[:, 1:]))  # of the quantile search
    assert (SIGNS[column] * np.diff(quantiles) >= -rounding).all()


def test_the_series_is_gated():
    assert fitted("series").ensemble_.gate


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_monotone_interaction_is_learned(kind):
    def truth(X):
        return np.tanh(3 * X["age"]) * np.where(X["zone"] == "a", 2.0, 0.5) + X["power"]

    (X, _, rng), new = table(2000), table(500, seed=1)[0]
    model = quick(kind, monotonic_cst=[1, 0, 0]).fit(X, truth(X) + rng.normal(0, 0.4, len(X)))
    assert np.abs(model.predict(new) - truth(new)).mean() < 0.12
    at_the_end, beyond = (model.predict(new.assign(age=age)) for age in (1, 3))
    assert (beyond > at_the_end).all()


def test_a_single_column_and_a_model_file(tmp_path):
    x = np.random.default_rng(0).uniform(0, 4, (600, 1))
    y = np.random.default_rng(1).normal(-np.sqrt(x[:, 0]), 0.1)
    model, grid = quick(monotonic_cst={0: -1}).fit(x, y), np.linspace(0.2, 4, 20)[:, None]
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(grid), model.predict(grid))
    np.testing.assert_allclose(model.predict(grid), -np.sqrt(grid[:, 0]), atol=0.06)
    assert model.novelty([[2.0]]) < 0.9 < model.novelty([[9.0]])


def test_signs_of_zero_change_nothing():
    X, y, _ = table(200)
    plain, zeros = (quick(monotonic_cst=c).fit(X, y).predict(X) for c in (None, {"age": 0}))
    np.testing.assert_array_equal(plain, zeros)


@pytest.mark.parametrize(
    ("setting", "n_targets", "message"),
    [
        ({"agee": 1}, 1, "monotonic_cst: .*age"),
        ({"zone": 1}, 1, "categories have no order"),
        ({"age": 2}, 1, "1, -1 or 0"),
        ({"age": 1, 0: -1}, 1, "two different signs"),
        ([1, 0], 1, "each of the 3 features"),
        ("age", 1, "must be a dict"),
        ({"age": 1}, 2, "monotonic_cst needs a single target"),
    ],
)
def test_refusals(setting, n_targets, message):
    X, _, rng = table(60)
    with pytest.raises(ValueError, match=message):
        quick(monotonic_cst=setting).fit(X, rng.normal(size=(60, n_targets)))
