"""One-day value at risk of the US stock market, backtested on the last 3,000 trading days.

    python examples/value_at_risk.py DATA_FOLDER

The folder holds fama_french.csv.gz: daily factor returns in per cent, from Eugene Fama and Kenneth
French's data library, with columns of lagged returns and of their root mean square over past days.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import TimeSeriesSplit

from condflow import NormalizingFlowNetwork

TEST_DAYS = 3_000
LEVELS = (0.95, 0.99)


def bernoulli_fit(hits: np.ndarray, rate: float | None = None) -> float:
    """The log likelihood of independent hits, at the given rate or at the best one."""
    if rate is None:
        rate = hits.sum() / max(len(hits), 1)
    return float(xlogy(hits.sum(), rate) + xlogy((~hits).sum(), 1 - rate))


def kupiec(breaches: np.ndarray, level: float) -> float:
    """The p-value for "breaches are as frequent as the level promises"."""
    return float(chdtrc(1, 2 * (bernoulli_fit(breaches) - bernoulli_fit(breaches, 1 - level))))


def christoffersen(breaches: np.ndarray) -> float:
    """The p-value for "a breach is no more or less likely on the day after one"."""
    yesterday, today = breaches[:-1], breaches[1:]
    markov = bernoulli_fit(today[yesterday]) + bernoulli_fit(today[~yesterday])
    return float(chdtrc(1, max(2 * (markov - bernoulli_fit(today)), 0.0)))


def backtest(folder: Path, effort: str = "balanced") -> pd.DataFrame:
    """Every method is fitted once, on the days before the test period."""
    days = pd.read_csv(folder / "fama_french.csv.gz")
    X, returns = days.filter(regex="_lag|_rms"), days["Mkt_RF"].to_numpy()
    past, future = slice(-TEST_DAYS), slice(-TEST_DAYS, None)

    model = NormalizingFlowNetwork(effort=effort, cv=TimeSeriesSplit(), random_state=0)
    dist = model.fit(X[past], returns[past]).predict_dist(X[future])
    volatility = days["Mkt_RF_rms22"].to_numpy()

    rows = []
    for level in LEVELS:
        scaled = np.quantile(returns[past] / volatility[past], 1 - level)
        limits = {
            "condflow": dist.value_at_risk(level, tail="lower"),
            "historical": np.full(TEST_DAYS, np.quantile(returns[past], 1 - level)),
            "volatility-scaled": scaled * volatility[future],
        }
        for method, limit in limits.items():
            breaches = returns[future] < limit
            rows.append(
                {
                    "level": level,
                    "method": method,
                    "pinball loss": mean_pinball_loss(returns[future], limit, alpha=1 - level),
                    "breached": breaches.mean(),
                    "Kupiec p": kupiec(breaches, level),
                    "Christoffersen p": christoffersen(breaches),
                }
            )
    return pd.DataFrame(rows).set_index(["level", "method"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with fama_french.csv.gz")
    parser.add_argument("--effort", default="balanced", choices=["fast", "balanced", "best"])
    print(backtest(**vars(parser.parse_args())).to_string(float_format="{:.4f}".format))
    print("\nA p under 0.05 rejects the promised rate (Kupiec) or independence (Christoffersen).")
