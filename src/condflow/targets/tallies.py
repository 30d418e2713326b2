"""One target's values, counted: what its kind is guessed from, and its axis laid out by."""

from typing import NamedTuple, Self

import numpy as np

from condflow.data.observations import Observations
from condflow.numerics.arrays import Floats
from condflow.targets.axis import Grid
from condflow.targets.inference import MIN_PILE


class Tally(NamedTuple):
    values: Floats  # distinct and ascending
    weights: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(codes, weights, len(distinct)).astype(float))

    @classmethod
    def of_exact_rows(cls, column: Observations) -> Self:
        """Evidence for a kind is counted in rows: one heavy row is no tie."""
        values = column.y[(column.weights > 0)[:, None] & (column.y == column.y_upper)]
        return cls.of(values, np.ones(len(values)))

    @classmethod
    def of_all_rows(cls, column: Observations, bounds: tuple[float, float]) -> Self:
        """A censored row shares its weight among its finite ends."""
        ends = np.hstack([column.y, column.y_upper]).clip(*bounds)
        usable = (column.weights > 0)[:, None] & np.isfinite(ends)
        if not usable.any():
            raise ValueError(f"Target {column.names[0]!r} has no finite value to learn from.")
        shares = column.weights[:, None] / np.maximum(usable.sum(axis=1, keepdims=True), 1)
        return cls.of(ends[usable], (shares * usable)[usable])

    def on(self, grid: Grid) -> Self:
        return self.of(grid.nearest(self.values), self.weights)


def uncensored_range(column: Observations, exact: Tally) -> tuple[float, float]:
    """On each side where censored rows lie beyond all exact values: how far the data reach."""
    counted, ends = column.weights > 0, [-np.inf, np.inf]
    y, y_upper = column.y[counted], column.y_upper[counted]
    for side, limits in ((-1, y_upper[np.isinf(y)]), (1, y[np.isinf(y_upper)])):
        last = np.max(side * exact.values, initial=-np.inf)
        if len(beyond := np.sort(side * limits[side * limits >= last])):
            # Many rows that are censored at one limit show the share beyond it.
            reach = beyond[-MIN_PILE] if len(beyond) >= MIN_PILE else last
            ends[side > 0] = side * float(reach)
    return ends[0], ends[1]
