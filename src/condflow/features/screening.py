"""Which of many numeric columns bear on the targets' location or spread."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri
from scipy.stats import rankdata

from condflow.data.subsampling import subsample
from condflow.numerics.arrays import Floats

N_BINS = 6
EDGE_ROWS = 1000  # that set the bins
ROUNDS = 3
FALSE_ALARMS = 0.2  # irrelevant columns that each round is expected to keep
MAX_EXPLAINING = 64  # columns whose effects are taken out between rounds
MAX_CELLS, MIN_ROWS = 10_000_000, 2000  # that are looked at


def relevant_columns(
    x: np.ndarray, rows: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> NDArray[np.bool_]:
    """Tests each column's bins on these rows. Removing the effects found brings out weaker ones.

    An interaction shows too, as a spread that grows with either of its columns.
    """
    rows = rows[subsample(len(rows), max(MAX_CELLS // x.shape[1], MIN_ROWS))]
    x, weights = x[rows], weights[rows, None]
    bins = _binned(x)
    # From ranks, so that a few huge targets decide nothing.
    residuals = scores = ndtri((rankdata(y[rows], axis=0).astype(float) - 0.5) / len(rows))
    kept, p_values = np.zeros(x.shape[1], dtype=bool), np.ones(x.shape[1])
    for _ in range(ROUNDS):
        signals = np.hstack([residuals, np.abs(residuals)])
        signals = weights * (signals - (weights * signals).sum(axis=0) / weights.sum())
        p_values = np.minimum(p_values, _p_values(bins, signals) * signals.shape[1])
        if (kept == (found := p_values * len(kept) < FALSE_ALARMS)).all():
            break
        kept, strongest = found, np.argsort(p_values)[: min(found.sum(), MAX_EXPLAINING)]
        design = np.hstack([x[:, strongest], *(bins[:, strongest] == b for b in range(N_BINS))])
        root = np.sqrt(weights)
        residuals = scores - design @ np.linalg.lstsq(root * design, root * scores, rcond=1e-6)[0]
    return kept


def _binned(x: np.ndarray) -> NDArray[np.uint8]:
    levels, bins = np.arange(1, N_BINS) / N_BINS, np.zeros(x.shape, dtype=np.uint8)
    edges = np.quantile(x[subsample(len(x), EDGE_ROWS)], levels, axis=0)
    for level, edge in zip(levels, edges, strict=True):
        bins += x >= edge if level < 0.5 else x > edge  # rare values on either side stay apart
    return bins


def _p_values(bins: np.ndarray, signals: Floats) -> Floats:
    """For each column, the least p-value that a signal's mean is zero in all of its bins."""
    moments = np.hstack([signals, signals**2]).astype(np.float32)
    sums = np.array([moments.T @ (bins == b).astype(np.float32) for b in range(N_BINS)], float)
    totals, squares = np.split(sums, 2, axis=1)
    freedom = np.maximum((squares > 0).sum(axis=0) - 1, 1)
    return chdtrc(freedom, (totals**2 / (squares + 1e-30)).sum(axis=0)).min(axis=0)
