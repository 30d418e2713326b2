"""Monotone features of the constrained columns: any positive mix of them is monotone too."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

LEVELS = np.array([0, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1])  # of the knots
FEW_ROWS = 300  # get every third knot
FARTHEST = 1e12  # ranges


@stored("MonotoneRamps")
@dataclass(frozen=True)
class Ramps:
    """One ramp between each two knots of a column. Beyond those they go on, ever more slowly."""

    column: int
    knots: Floats
    heights: Floats  # negative where the target falls with the column
    means: Floats  # of the unit ramps in training

    @classmethod
    def fit(cls, columns: Floats, column: int, sign: int) -> Self | None:
        """Ramps of height 1, or None if the column never varies."""
        values = columns[:, column]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) < 2:
            return None
        # By the root of the counts, so that one very common value does not take all knots.
        levels = LEVELS[:: 3 if len(values) < FEW_ROWS else 1]
        knots = np.quantile(distinct, levels, weights=np.sqrt(counts), method="inverted_cdf")
        knots = np.unique(knots)
        plain = cls(column, knots, np.ones(len(knots) - 1), np.zeros(len(knots) - 1))
        means = plain.transform(columns).sum(axis=0) / counts.sum()
        return replace(plain, heights=sign * plain.heights, means=means)

    def transform(self, columns: Floats) -> Floats:
        """Shape (n, ramps). A missing value gets zeros: the column's average effect."""
        values, widths = columns[:, [self.column]], np.diff(self.knots)
        inside, span = values.clip(self.knots[0], self.knots[-1]), widths.sum()
        ramps = ((inside - self.knots[:-1]) / widths).clip(0, 1)
        with np.errstate(over="ignore"):
            beyond = np.arcsinh(((values - inside) / span).clip(-FARTHEST, FARTHEST))
        # All ramps share the continuation, since the outermost one alone is often noise.
        ramps += beyond
        return np.nan_to_num(ramps - self.means) * self.heights
