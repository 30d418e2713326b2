"""Masks, dates and float16 mean the same in fits, queries and scores."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from condflow import FlowHead, evaluation, simulators
from condflow.data.observations import read_observations

X, Y = simulators.Econ().sample(50, random_state=0)
MODEL = evaluation.LinearBaseline().fit(X, Y)
DIST = MODEL.predict_dist(X)
MASK = np.arange(50) == 7


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("argument", ["y", "y_upper", "sample_weight", "groups"])
def test_a_masked_entry_is_refused_as_missing(argument, dtype):
    masked = np.ma.array(np.arange(100, 150), dtype=dtype, mask=MASK)
    with pytest.raises(ValueError, match="row 7"):
        evaluation.LinearBaseline().fit(X, **{"y": Y, argument: masked})


def test_masked_outcomes_are_missing_in_scores_and_queries():
    masked = np.ma.array(Y, mask=MASK)
    for score in (lambda y: MODEL.score(X, y), lambda y: evaluation.crps(DIST, y)):
        with pytest.raises(ValueError, match="missing value in row 7"):
            score(masked)
    for query in (DIST.cdf, DIST.logpdf, DIST.crps):
        assert_allclose(query(masked), np.where(MASK, np.nan, query(Y)))
    assert np.isnan(DIST.cdf(np.ma.masked)).all()
    assert np.isnan(MODEL.predict_quantiles(X, np.ma.array([0.1, 0.5], mask=[0, 1]))[:, 1]).all()
    head = FlowHead(["affine"])
    for y in (masked, masked.astype(int)):
        assert_array_equal(np.isnan(head.log_prob(np.zeros((50, head.n_params)), y)), MASK)


@pytest.mark.parametrize(
    "values",
    [
        np.timedelta64(240, "h"),
        np.datetime64("2024-01-01"),
        timedelta(days=1),
        np.array([np.timedelta64(1, "ns"), 1.0] * 25, dtype=object),
        pd.Series(pd.date_range("2024", periods=50, tz="UTC")),
        pl.Series([timedelta(days=1)] * 50),
    ],
)
def test_queries_and_scores_refuse_dates_and_durations(values):
    calls = [DIST.sf, DIST.ppf, DIST.pool, lambda q: MODEL.predict_quantiles(X, q)]
    calls += [lambda levels: evaluation.coverage(DIST, Y, levels)]
    calls += [lambda y: evaluation.nll(DIST, y)] * np.ndim(values)
    for call in calls:
        with pytest.raises(ValueError, match="dates or durations"):
            call(values)


def test_queries_refuse_complex_numbers():
    with pytest.raises(ValueError, match="Complex"):
        DIST.cdf(np.array([1j]))


def test_tenths_in_float16_keep_their_grid():
    rng = np.random.default_rng(0)
    X, tenths = rng.normal(size=(2000, 1)), rng.normal(5, 1, 2000).round(1)
    half = tenths.astype(np.float16)
    model = evaluation.LinearBaseline().fit(X, half)
    assert model.target_ == evaluation.LinearBaseline().fit(X, tenths).target_
    assert model.target_.step == 0.1
    assert_array_equal(model.predict_dist(X).pmf(half), model.predict_dist(X).pmf(tenths))


@pytest.mark.parametrize(
    "values",
    [np.arange(4000, 6000, 4), np.arange(64, 99, 0.125), np.arange(2, 4, 1 / 16), np.zeros(3)],
)
def test_values_that_float16_holds_exactly_stay(values):
    assert_array_equal(read_observations(values.astype(np.float16)).y[:, 0], values)
