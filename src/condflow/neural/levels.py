"""The targets' mean at each level of each category."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from condflow.neural.folds import Indices
from condflow.neural.forest import exactly_summable
from condflow.numerics.arrays import Floats
from condflow.records import record
from condflow.tables.encoding import MAX_INDICATORS, Encoder

PRIOR_ROWS = 5.0  # a level's mean is shrunk as if it had this many more rows at the overall mean
PRIOR_LIMITS = 0.05, 50.0  # of that number, where it is estimated
BOOSTED_ROWS = 50_000


def has_many_levels(encoder: Encoder) -> NDArray[np.bool_]:
    """For each category, whether it has more levels than get an indicator."""
    return np.diff(encoder.first_level, append=len(encoder.indicator_of) - 1) > MAX_INDICATORS


@record
@dataclass(frozen=True)
class LevelMeans:
    table: Floats  # (levels + 1, d); the last row, of zeros, serves the level -1

    @classmethod
    def fit(
        cls, encoder: Encoder, levels: Indices, dense: np.ndarray, y: Floats, weights: Floats
    ) -> Self:
        """Among many levels each has few rows, whose other features would drown its effect.

        There, the means are those of what the other features leave unexplained.
        """
        many, table = has_many_levels(encoder), np.zeros((len(encoder.indicator_of), y.shape[1]))
        for target, values in zip(table.T, y.T, strict=True):
            for column in levels.T[~many]:
                _fill(target, column, values, weights, PRIOR_ROWS)
            if many.any():
                others = np.hstack([dense, target[levels[:, ~many]]], dtype=np.float32)
                residuals = _unexplained(others, values, weights)
                for column in levels.T[many]:
                    _fill(target, column, residuals, weights, None)
        return cls(table)

    def predict(self, x: np.ndarray) -> Floats:
        return self.table[x].reshape(len(x), -1)


def _fill(means: Floats, levels: Indices, y: Floats, weights: Floats, prior: float | None) -> None:
    """Sets one category's shrunken means. Without a `prior`, the data tell how far to shrink."""
    centred, known = y - np.average(y, weights=weights), levels >= 0
    if not known.any():
        return
    first, terms = levels[known].min(), (weights * centred)[known]
    own, weights = levels[known] - first, weights[known]
    sums, sizes = np.bincount(own, terms), np.bincount(own, weights)
    if prior is None:
        # The covariance of two rows of one level is the variance of the levels' effects.
        pairs = sizes @ sizes - weights @ weights
        between = (sums @ sums - terms @ terms) / pairs if pairs > 1e-6 else 0.0
        variance = terms @ centred[known] / weights.sum()
        prior = np.clip(variance / between - 1 if between > 0 else np.inf, *PRIOR_LIMITS)
    means[first : first + len(sums)] = sums / (sizes + prior)


def _unexplained(x: np.ndarray, y: Floats, weights: Floats) -> Floats:
    """The residuals of a few boosted trees, too small to learn single rows."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    if not x.shape[1] or len(x) < 2:
        return y
    trees = HistGradientBoostingRegressor(
        max_iter=40, learning_rate=0.2, max_leaf_nodes=15, early_stopping=False, random_state=0
    )
    rows = slice(None, None, 1 + len(x) // BOOSTED_ROWS)
    # On one thread, so that the number of cores changes no split.
    with threadpool_limits(1, "openmp"):
        trees.fit(x[rows], exactly_summable(y[rows]), weights[rows])
        return y - trees.predict(x)
