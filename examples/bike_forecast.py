"""Probabilistic forecasts of hourly bike rentals, through sktime's reductions.

    python examples/bike_forecast.py DATA_FOLDER

It needs the `skpro` extra. The folder holds bike_sharing.csv.gz: Capital Bikeshare's hourly
rentals, with the calendar and the weather. The weather of the forecast hours is taken as known.
"""

import argparse
from pathlib import Path

import pandas as pd
from sktime.forecasting.compose import YfromX, make_reduction

from condflow import NormalizingFlowNetwork
from condflow.skpro import CondflowRegressor

FEATURES = ["hr", "workingday", "weathersit", "temp", "hum"]
WEEK = 7 * 24


def forecast(
    folder: Path, effort: str = "balanced", weeks: int = 12
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The last week from the weeks before it, and its first two hours from a day's counts."""
    hours = pd.read_csv(folder / "bike_sharing.csv.gz").tail((weeks + 1) * WEEK)
    X, y = hours[FEATURES].reset_index(drop=True), hours["cnt"].reset_index(drop=True)
    past, future = slice(None, -WEEK), slice(-WEEK, None)
    regressor = CondflowRegressor(NormalizingFlowNetwork(effort=effort, random_state=0))

    # From the calendar and the weather: one model, and each hour's whole distribution.
    forecaster = YfromX(regressor).fit(y[past], X[past], fh=range(1, WEEK + 1))
    week = forecaster.predict_interval(X=X[future], coverage=0.9).set_axis(["low", "high"], axis=1)
    rentals = forecaster.predict_proba(X=X[future]).distribution
    week = week.assign(median=rentals.median(), crps=rentals.crps(y[future]), observed=y[future])

    # From lags, which sktime builds: one model for each step ahead.
    lagged = make_reduction(regressor, strategy="direct", window_length=24)
    return week, lagged.fit(y[past], fh=[1, 2]).predict_quantiles(alpha=[0.05, 0.5, 0.95])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    week, next_hours = forecast(parser.parse_args().folder)
    covered = week["observed"].between(week["low"], week["high"]).mean()
    print(f"{week.head(12)}\n\n90% intervals cover {covered:.0%} of the week.\n\n{next_hours}")
