"""The skpro adapter, and forecasts through sktime."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

pytest.importorskip("skpro", reason="needs the skpro extra, which dev omits: it holds pandas back")

from skpro.metrics import CRPS, LogLoss

from condflow import NeighborKDE, NormalizingFlowNetwork
from condflow.simulators import Econ
from condflow.skpro import CondflowDistribution, CondflowRegressor
from examples import bike_forecast


def test_the_distribution_answers_as_scipy_does():
    x, index = np.array([0.5, 1.0, 2.0]), pd.Index(["a", "b", "c"])
    dist, truth = CondflowDistribution(Econ().predict_dist(x), index), stats.norm(x**2, 1 + x)
    y = pd.DataFrame({"y": [0.0, 2.0, 3.0]}, index)
    assert_allclose(dist.cdf(y)["y"], truth.cdf(y["y"]))
    assert_allclose(dist.surv(y[::-1])["y"], truth.sf(y["y"])[::-1])
    assert_allclose(dist.quantile([0.1, 0.9]).T, truth.ppf([[0.1], [0.9]]))
    assert_allclose(dist.var()["y"], truth.var())
    assert_allclose(dist.energy()["energy"], 2 * truth.std() / np.sqrt(np.pi), rtol=1e-4)
    assert_allclose(LogLoss()(y, dist), -truth.logpdf(y["y"]).mean())
    assert_allclose(CRPS()(y, dist), dist.distribution.crps(y["y"]).mean(), rtol=1e-4)
    assert dist.at["c", "y"].mean() == dist.loc[["c"]].mean().iloc[0, 0] == 4
    assert dist.sample(5).shape == (15, 1)


def test_the_regressor_carries_the_whole_distribution():
    X, y = Econ().sample(200, random_state=0)
    X, y = pd.DataFrame({"x": X[:, 0]}, index=np.arange(200) * 3), pd.Series(y, name="gain")
    y.index = X.index
    model, own = CondflowRegressor(NeighborKDE()).fit(X, y.to_frame()), NeighborKDE().fit(X, y)
    assert_allclose(model.predict(X)["gain"], own.predict(X))
    assert_allclose(model.predict_interval(X, coverage=0.8), own.predict_interval(X, 0.8))
    assert model.predict_proba(X).index.equals(X.index)
    with pytest.raises(ValueError, match="one target"):
        CondflowRegressor(NeighborKDE()).fit(X, pd.DataFrame({"a": y, "b": -y}))


def test_censored_rows_are_fitted_as_censored():
    rng = np.random.default_rng(0)
    X, life, watched = pd.DataFrame({"x": rng.normal(size=600)}), *rng.exponential(1, (2, 600))
    y, C = pd.DataFrame({"y": np.minimum(life, watched)}), pd.DataFrame({"C": 1 * (life > watched)})
    model = CondflowRegressor(NormalizingFlowNetwork(effort="fast", random_state=0)).fit(X, y, C)
    assert model.predict_quantiles(X, alpha=[0.5]).mean().item() == pytest.approx(
        np.log(2), rel=0.2
    )


def test_bike_rentals_are_forecast_through_sktime(tmp_path):
    rng, t = np.random.default_rng(0), np.arange(7 * bike_forecast.WEEK)
    hours = pd.DataFrame({"hr": t % 24, "workingday": 1 * (t // 24 % 7 < 5)})
    hours["weathersit"] = rng.integers(1, 4, len(t))
    hours["temp"], hours["hum"] = rng.random((2, len(t)))
    mean = np.exp(3.5 - 1.5 * np.cos(2 * np.pi * t / 24) + 0.5 * hours["temp"].to_numpy())
    truth = stats.nbinom(20, 20 / (20 + mean))
    hours.assign(cnt=truth.rvs(random_state=rng)).to_csv(tmp_path / "bike_sharing.csv.gz")

    week, next_hours = bike_forecast.forecast(tmp_path, "fast", weeks=6)
    medians = truth.median()[-len(week) :]
    assert 0.83 < week["observed"].between(week["low"], week["high"]).mean() < 0.98
    assert np.abs(np.log(week["median"] / medians)).mean() < 0.12
    assert (week[["low", "high"]] % 1 == 0).all(axis=None)
    assert (next_hours.iloc[:, 0] < medians[:2]).all()
    assert (medians[:2] < next_hours.iloc[:, 2]).all()
    assert (next_hours.iloc[:, 2] < 4 * medians[:2]).all()
