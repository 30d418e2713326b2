"""A steady trend in time, which the twins leave to a straight line.

Trees and the Gaussian process lag behind a trend, by more the further ahead they predict. So the
twins, and base learners of their own, learn what is left of the target around the line.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.data.examples import Examples
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

N_STRETCHES = 8  # of time, between which the target must keep moving one way
MIN_EVIDENCE = 3.0  # in standard errors, as they would be for a random walk


@stored("Drift")
@dataclass(frozen=True)
class Drift:
    column: int
    origin: float  # the time at which the line is zero
    slopes: Floats  # (d,), on the latent axis; zero for a target without a drift
    slope_errors: Floats

    @classmethod
    def fit(cls, column: int, times: Floats, effects: Floats, weights: Floats) -> Self | None:
        """`effects` (n, d) are the targets, less what the other columns explain."""
        moments, ranks = np.unique(times, return_inverse=True)
        stretch = ranks * N_STRETCHES // len(moments)
        origin = float(np.median(times))
        sums = [np.bincount(stretch, weights * values) for values in (times - origin, *effects.T)]
        steps = np.diff(np.array(sums) / np.bincount(stretch, weights), axis=1)
        elapsed, moves = steps[0], steps[1:]
        slopes = moves.sum(axis=1) / elapsed.sum()
        surprises = (moves - slopes[:, None] * elapsed) / np.sqrt(elapsed)
        errors = np.sqrt((surprises**2).sum(axis=1) / (len(elapsed) - 1) / elapsed.sum())
        steady = np.abs(slopes) > MIN_EVIDENCE * errors
        return cls(column, origin, slopes * steady, errors * steady) if steady.any() else None

    def of(self, columns: Floats) -> Floats:
        """The line's height, of shape (n, d)."""
        return np.nan_to_num(columns[:, [self.column]] - self.origin) * self.slopes

    def removed_from(self, train: Examples) -> Examples:
        line = self.of(train.columns)
        return replace(train, lower=train.lower - line, upper=train.upper - line)
