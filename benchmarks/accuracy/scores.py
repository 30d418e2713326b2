"""The scores of one fitted method on one split's test rows."""

from typing import Protocol, Self

import numpy as np
import pandas as pd

from benchmarks.accuracy.peer import Targets
from benchmarks.datasets import BOUNDS, Split

CRPS_LEVELS = np.linspace(0.005, 0.995, 100)
THREE_LEVELS = np.array([0.05, 0.5, 0.95])


class Method(Protocol):
    """`Peer` documents the shapes."""

    @property
    def packages(self) -> tuple[str, ...]: ...

    def fit(self, X: pd.DataFrame, y: Targets, groups: np.ndarray | None = None) -> Self: ...

    def quantiles(self, X: pd.DataFrame, levels: np.ndarray) -> np.ndarray: ...

    def logpdf(self, X: pd.DataFrame, y: Targets) -> np.ndarray | None: ...


def crps(quantiles: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Twice the mean pinball loss at CRPS_LEVELS for each row, averaged over several targets."""
    error = (y - quantiles).reshape(len(CRPS_LEVELS), len(y), -1)
    return 2 * (error * (CRPS_LEVELS[:, None, None] - (error < 0))).mean(axis=(0, 2))


def coverage(three_quantiles: np.ndarray, y: np.ndarray) -> float:
    lower, _, upper = three_quantiles
    return float(np.mean((lower <= y) & (y <= upper)))


def nll(method: Method, split: Split) -> dict[str, float]:
    logpdf = method.logpdf(split.X_test, split.y_test)
    if logpdf is None:
        return {}
    scores = {"nll": -float(logpdf.mean())}
    if split.table in BOUNDS:
        scores["nll_off_bound"] = -float(logpdf[split.y_test != BOUNDS[split.table]].mean())
    return scores
