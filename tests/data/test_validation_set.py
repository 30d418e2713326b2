import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler

from condflow.data.schema import Schema
from condflow.data.validation_set import check_same_scale
from condflow.evaluation import LinearBaseline

RNG = np.random.default_rng(0)
NOISE, TIME = RNG.normal(size=(600, 3)), np.arange(600.0)
RAW = {
    "one column": 40 + 10 * NOISE[:, :1],
    "large": 100 + 50 * NOISE,
    "mild": RNG.uniform(0, 10, (600, 3)),
    "small": 0.002 * NOISE,
    "one of several": NOISE * [1, 1, 2e4] + [0, 0, 5e4],
}
HONEST = {
    "noise": NOISE,
    "trend": TIME[:, None],
    "trends": TIME[:, None] + NOISE,
    "trend and noise": np.column_stack([2000 + TIME / 12, NOISE]),
    "growth": np.exp(TIME[:, None] / 100 + 0.01 * NOISE),
    "decay": np.exp(-TIME[:, None] / 100 + 0.01 * NOISE),
    "random walks": NOISE.cumsum(axis=0),
    "heavy tails": np.exp(3 * NOISE),
    "years": 2018 + TIME[:, None] // 100,
    "one shifted": NOISE + np.outer(TIME >= 400, [20, 0, 0]),
}


def check(X, X_val):
    schema = Schema.infer(X)
    check_same_scale(schema, schema.read(X), schema.read(X_val))


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler])
@pytest.mark.parametrize("X", RAW.values(), ids=RAW)
def test_a_validation_set_that_skipped_the_scaler_is_refused(X, scaler):
    pipeline = Pipeline([("scale", scaler()), ("model", LinearBaseline())])
    y = NOISE[:, 0]
    with pytest.raises(ValueError, match=r"X_val is not on the scale of X: column 'x\d' runs"):
        pipeline.fit(X[:400], y[:400], model__X_val=X[400:], model__y_val=y[400:])


def test_the_advice_works():
    X, y = RAW["large"], NOISE[:, 0] + NOISE[::-1, 1]
    with config_context(enable_metadata_routing=True):
        model = LinearBaseline().set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("model", model)]
        Pipeline(steps, transform_input=["X_val"]).fit(X, y, X_val=X[400:], y_val=y[400:])


@pytest.mark.parametrize("scaler", [FunctionTransformer, StandardScaler, MinMaxScaler])
@pytest.mark.parametrize("X", HONEST.values(), ids=HONEST)
def test_an_honest_validation_set_is_accepted(X, scaler):
    for train in (X[:400], np.random.default_rng(0).permutation(X[:400])):
        scale = scaler().fit(train).transform
        for rows in (X[400:], X[400:401], X[400:406], X[400:430], X[420:500]):
            check(scale(train), scale(rows))


def test_dates_may_lie_anywhere():
    days = pd.DataFrame({"day": pd.date_range("2000", periods=10_000)})
    check(days[:30].sample(frac=1, random_state=0), days[-30:])
