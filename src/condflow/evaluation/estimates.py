"""A mean over rows, with its standard error."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats


class Estimate(NamedTuple):
    mean: float
    se: float

    def __str__(self) -> str:
        """The mean, to the second digit of its standard error."""
        if not (math.isfinite(self.mean) and 0 < self.se < math.inf):
            return f"{self.mean:.4g}"
        digits = max(1 - math.floor(math.log10(max(self.se, 1e-6 * abs(self.mean)))), 0)
        return f"{self.mean:,.{digits}f} ± {self.se:,.{digits}f}"


def estimate(values: Floats, weights: Floats, groups: NDArray[np.intp] | None = None) -> Estimate:
    """The weighted mean. Its error takes the groups, or else the rows, to be independent."""
    counted = weights > 0
    values, shares = values[counted], weights[counted] / weights.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        mean = float(shares @ values)
        deviations = shares * (values - mean)
        if groups is not None:
            deviations = np.bincount(np.unique(groups[counted], return_inverse=True)[1], deviations)
        units = len(deviations)
        variance = deviations @ deviations * units / (units - 1) if units > 1 else math.nan
    return Estimate(mean, math.sqrt(variance))


def aligned(rows: list[list[str]]) -> str:
    """A table of text, with names on the left and numbers on the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows)
    return "\n".join(lines)
