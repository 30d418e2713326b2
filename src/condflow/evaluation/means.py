"""Whether outcomes average what a model predicts, also for rare events and heavy tails.

A t-test alone fails there. A few rows without a claim look like proof that the mean is zero, and
one huge claim hides any excess in its own standard error. So the main test winsorises each outcome
at the model's quantiles, and bounds the tail of their sum under the model.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import stdtr

from condflow.distribution.pointwise import Rows
from condflow.evaluation.calibration import SIGNIFICANCE, design_effect, two_sided
from condflow.evaluation.estimates import estimate
from condflow.evaluation.forecast import Forecast
from condflow.numerics.arrays import Floats, Index

DECISIVE = -200.0  # a log probability that need not be refined
MAX_TILT = 30.0  # in standard deviations of the sum


class Means(NamedTuple):
    """The average of the predicted means and of the outcomes, in some rows."""

    predicted: float
    observed: float
    se: float  # of their difference
    p_value: float
    # The mean distance from the median, predicted or observed, whichever is less. For a target
    # that is mostly zero it is the smaller mean, so a margin in this unit is a ratio.
    scale: float

    @property
    def gap(self) -> float:
        return self.observed - self.predicted

    def is_within(self, margin: float) -> bool:
        """Whether the gap is at most `margin` scales."""
        return abs(self.gap) <= margin * self.scale

    def is_off(self, margin: float, n_tests: int = 1) -> bool:
        """Whether the gap exceeds `margin` scales, and is significant, as for a `Tally`."""
        return self.p_value * n_tests < SIGNIFICANCE and not self.is_within(margin)

    def is_beyond(self, margin: float) -> bool:
        """Whether the gap exceeds `margin` scales by two standard errors."""
        return abs(self.gap) - 2 * self.se > margin * self.scale


def compare_means(forecast: Forecast, rows: Rows, weights: Floats, groups: Index | None) -> Means:
    """`weights` and `groups` are those of `rows`."""
    y, shares = forecast.y[rows], weights / weights.sum()
    values, probabilities = forecast.bin_values[:, rows], forecast.bin_probabilities[:, rows]
    offsets, expected = y - forecast.median[rows], forecast.binned_mean[rows]
    scale = min(shares @ np.abs(offsets), shares @ (probabilities * np.abs(values)).sum(axis=0))
    gap = estimate(y - forecast.mean[rows], weights, groups)
    # Rows without any event show no spread of their own, so the model's is a floor.
    spread = float(np.sqrt(shares**2 @ forecast.binned_variance[rows]))
    se = float(np.fmax(gap.se, spread))

    tail, side, residuals = 1.0, np.sign(gap.mean), forecast.binned[rows] - expected
    if np.isfinite(gap.mean) and se > 0:
        if (excess := side * (shares @ residuals)) > 0 and spread > 0:
            terms = side * shares * (values - expected) / spread
            bound = _chernoff(terms, probabilities, excess / spread)
            tail = np.exp(bound / design_effect(residuals, weights, groups))
        # The t-test sees what winsorising hides. Toward the long tail it errs on the safe side.
        if len(y) > 1 and side * (shares @ (offsets / se) ** 3) > 0:
            tail = min(tail, stdtr(len(y) - 1, -abs(gap.mean) / se))
    predicted = estimate(forecast.mean[rows], weights).mean
    return Means(predicted, float(shares @ y), se, two_sided(tail, groups), float(scale))


def _chernoff(terms: Floats, probabilities: Floats, total: float) -> float:
    """A bound on log P(sum >= total), where each row adds one of its `terms` (bins, n).

    The sum has mean 0 and variance 1. Every tilt gives a valid bound, and `total` is the best
    one for a Gaussian sum.
    """
    terms = np.where(probabilities > 0, terms, -np.inf)
    largest = terms.max(axis=0)

    def bound(tilt: float) -> float:
        moments = (probabilities * np.exp(tilt * (terms - largest))).sum(axis=0)
        return float(np.log(moments).sum() + tilt * (largest.sum() - total))

    if (first := bound(total)) < DECISIVE:
        return first
    best = minimize_scalar(bound, bounds=(0, MAX_TILT), method="bounded", options={"xatol": 0.05})
    return min(first, float(best.fun), 0.0)
