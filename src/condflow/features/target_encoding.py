"""Target encoding: the targets' shrunk mean at each level of each category."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples, Stream
from condflow.data.subsampling import subsample
from condflow.features.encoding import MAX_INDICATORS, Encoder
from condflow.features.forest import round_targets
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.parallel import slices
from condflow.numerics.thread_limits import one_openmp_thread
from condflow.persistence.registry import stored

PRIOR_ROWS = 5.0  # a level's mean is shrunk as if it had this many more rows at the overall mean
PRIOR_LIMITS = 0.05, 50.0  # of that number, where it is estimated
BOOSTED_ROWS = 50_000
STREAM_FOLDS = 5  # row i of each chunk is in fold i % 5
BLOCK = 2**22  # inputs encoded at once


def has_many_levels(encoder: Encoder) -> NDArray[np.bool_]:
    """For each category, whether it has more levels than get an indicator."""
    return np.diff(encoder.first_level, append=len(encoder.indicator_of) - 1) > MAX_INDICATORS


@stored("LevelMeans")
@dataclass(frozen=True)
class TargetEncoding:
    table: Floats  # (levels + 1, d); the last row, of zeros, serves the level -1

    def predict(self, x: np.ndarray) -> Floats:
        return self.table[x].reshape(len(x), -1)


class TargetEncoder:
    """Tallies the targets by level. A tally (levels + 1, d + 1) has their sums, then the weights.

    In a category of many levels each has few rows, so a plain mean would mostly reflect their
    other features. There the sums are of the residuals of boosted trees on those features.
    """

    def __init__(
        self, encoder: Encoder, levels: Index, dense: np.ndarray, y: Floats, weights: Floats
    ) -> None:
        self.encoder, self.many = encoder, has_many_levels(encoder)
        self.centre = np.average(y, axis=0, weights=weights)
        self.priors = np.full((len(encoder.indicator_of), y.shape[1]), PRIOR_ROWS)
        self.tally = self._sum(levels[:, ~self.many], y - self.centre, weights)
        if not self.many.any():
            return
        self.few = self.encoding().table
        self.trees = [
            _boosted(self._others(levels, dense, j), y[:, j], weights) for j in range(y.shape[1])
        ]
        residuals = self._residuals(levels, dense, y)
        self.offset = np.average(residuals, axis=0, weights=weights)
        residuals -= self.offset
        self.tally = self.tally + self._sum(levels[:, self.many], residuals, weights)
        spans = np.array(list(pairwise([*encoder.first_level, len(self.tally) - 1])))
        for column, (first, end) in zip(levels.T[self.many], spans[self.many], strict=True):
            known = column >= 0
            self.priors[first:end] = _prior(self.tally[first:end], residuals[known], weights[known])

    def encoding(self, more: Floats | float = 0.0) -> TargetEncoding:
        """Of these rows, and of those in the tally `more`."""
        tally = self.tally + more
        return TargetEncoding(tally[:, :-1] / (tally[:, -1:] + self.priors))

    def tallies(self, stream: Stream) -> Floats:
        """One for each fold of the stream."""
        tallies = np.zeros((STREAM_FOLDS, *self.tally.shape))
        for chunk in stream.chunks():
            for fold, tally in enumerate(tallies):
                tally += self._tally(chunk, slice(fold, None, STREAM_FOLDS))
        return tallies

    def _tally(self, chunk: Examples, rows: slice) -> Floats:
        encoder, columns = self.encoder, chunk.columns[rows]
        levels, y, weights = encoder.levels(columns), chunk.points[rows], chunk.weights[rows]
        tally = self._sum(levels[:, ~self.many], y - self.centre, weights)
        if not (self.many.any() and len(y)):
            return tally
        blocks = slices(len(y), BLOCK // max(encoder.width, 1))
        dense = np.vstack(
            [encoder.transform(columns[at])[:, : encoder.n_dense].copy() for at in blocks]
        )
        residuals = self._residuals(levels, dense, y) - self.offset
        return tally + self._sum(levels[:, self.many], residuals, weights)

    def _sum(self, levels: Index, values: Floats, weights: Floats) -> Floats:
        rows, slots = np.nonzero(levels >= 0)
        terms = np.column_stack([values * weights[:, None], weights]).T
        size = len(self.encoder.indicator_of)
        return np.column_stack(
            [np.bincount(levels[rows, slots], term[rows], size) for term in terms]
        )

    def _others(self, levels: Index, dense: np.ndarray, target: int) -> np.ndarray:
        return np.hstack([dense, self.few[levels[:, ~self.many], target]], dtype=np.float32)

    def _residuals(self, levels: Index, dense: np.ndarray, y: Floats) -> Floats:
        fits = [predict(self._others(levels, dense, j)) for j, predict in enumerate(self.trees)]
        return y - np.column_stack(fits)


def _prior(tally: Floats, residuals: Floats, weights: Floats) -> Floats:
    """How far to shrink one category's means, for each target."""
    sums, sizes = tally[:, :-1], tally[:, -1]
    if (pairs := sizes @ sizes - weights @ weights) < 1e-6:  # no level has two rows
        return np.full(sums.shape[1], PRIOR_LIMITS[1])
    # The covariance of two rows of one level is the variance of the levels' effects.
    between = ((sums**2).sum(axis=0) - weights**2 @ residuals**2) / pairs
    variance = weights @ residuals**2 / weights.sum()
    ratio = np.divide(variance, between, out=np.full_like(variance, np.inf), where=between > 0)
    return np.clip(ratio - 1, *PRIOR_LIMITS)


def _boosted(x: np.ndarray, y: Floats, weights: Floats) -> Callable[[np.ndarray], Floats]:
    """The prediction of a few boosted trees, too small to learn single rows."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    if not x.shape[1] or len(x) < 2:
        return lambda x: np.zeros(len(x))
    trees = HistGradientBoostingRegressor(
        max_iter=40, learning_rate=0.2, max_leaf_nodes=15, early_stopping=False, random_state=0
    )
    rows = subsample(len(x), BOOSTED_ROWS)
    # On one thread, so that the number of cores changes no split.
    with one_openmp_thread():
        trees.fit(x[rows], round_targets(y[rows]), weights[rows])

    def predict(x: np.ndarray) -> Floats:
        with one_openmp_thread():
            return trees.predict(x)

    return predict
