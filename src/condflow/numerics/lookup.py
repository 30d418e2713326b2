"""A costly monotone function, by linear interpolation wherever that is as good."""

from collections.abc import Callable

import numpy as np

from condflow.numerics.arrays import Floats

CELLS, REACH = 2**16, 8.0  # the table spans -REACH to REACH
TOLERANCE = 1e-4  # for the error in the middle of a cell, as a share of its rise


class LookupTable:
    """Beyond the table, and in cells with a kink or a sharp bend, the function itself answers."""

    def __init__(self, function: Callable[[Floats], Floats]) -> None:
        self.function, values = function, function(np.linspace(-REACH, REACH, 2 * CELLS + 1))
        self.starts, self.rises = values[:-1:2].copy(), np.diff(values[::2])
        errors = np.abs(self.starts + self.rises / 2 - values[1::2])
        self.rises[~(errors <= TOLERANCE * np.abs(self.rises))] = np.nan
        self.rises[[0, -1]] = np.nan  # all values beyond the table land in these

    def __call__(self, x: Floats) -> Floats:
        position = np.clip((x + REACH) * (CELLS / (2 * REACH)), 0, CELLS - 1)
        cells = position.astype(np.intp)
        position -= cells
        y = self.starts.take(cells, mode="clip") + position * self.rises.take(cells, mode="clip")
        if (missing := np.isnan(y)).any():
            y[missing] = self.function(x[missing])
        return y
