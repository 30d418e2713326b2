"""The balance property: a model's means add up to the total of its training targets.

Quantiles that each agree with the data within chance can still leave a skewed target's total
several percent off. Exponential tilting closes that gap with the least change in relative entropy.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from condflow.ensemble.marginal import Marginal
from condflow.numerics.arrays import Floats
from condflow.targets.axis import Axis

# How far the mean may stay off: in standard deviations, and as a share if no target is negative.
MEAN_TOLERANCE, TOTAL_TOLERANCE = 0.015, 0.005
MAX_TILT = 0.7  # the log of the largest factor on any probability


def mean_excess(predicted_mean: float, values: Floats, shares: Floats) -> float:
    """By how much a mean is too high, beyond what is tolerated."""
    mean = shares @ values
    error, allowed = predicted_mean - mean, MEAN_TOLERANCE * np.sqrt(shares @ (values - mean) ** 2)
    if values.min() >= 0:
        allowed = min(allowed, TOTAL_TOLERANCE * mean)
    return float(error - np.clip(error, -allowed, allowed)) if np.isfinite(error) else 0.0


def balanced(
    axis: Axis, marginal: Marginal, knots: Floats, cdf: Floats, mean_of: Callable[[Floats], float]
) -> Floats:
    """The CDF at the knots, tilted until `mean_of` it is the targets' mean. Masses keep theirs."""
    values = marginal.values
    if not (excess := mean_excess(mean := mean_of(cdf), values, marginal.shares)):
        return cdf
    # The knots cut the axis into cells, and the masses' edges group those into pieces.
    cells = np.diff(cdf, prepend=0.0, append=1.0)
    pieces = np.append(0, np.cumsum(np.isin(knots, axis.mass_edges)))
    ends = np.pad(knots, 1, mode="edge")
    centres = axis.value((ends[:-1] + ends[1:]) / 2).clip(values.min(), values.max())
    centres -= marginal.shares @ values
    centres /= np.abs(centres).max() or 1.0

    def tilted(tilt: float) -> Floats:
        moved = cells * np.exp(tilt * centres)
        moved *= (np.bincount(pieces, cells) / np.bincount(pieces, moved))[pieces]
        return np.cumsum(moved)[:-1]

    def gap(tilt: float) -> float:
        return (mean_of(tilted(tilt)) - mean) / excess + 1

    most = -np.copysign(MAX_TILT, excess)
    if not (left := gap(most)) < 1:  # tilting does not help
        return cdf
    return tilted(most if left >= 0 else brentq(gap, 0.0, most, xtol=1e-3))
