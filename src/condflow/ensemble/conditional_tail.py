"""One tail of all rows' predictions, as extreme value theory would have it.

Each row has its own threshold and scale, which the networks give. The excesses in those scales
share one generalised Pareto distribution, in the target's own units.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from condflow.ensemble.marginal import SMALLEST, Marginal
from condflow.numerics.arrays import Floats
from condflow.targets.axis import Axis
from condflow.targets.extremes import ParetoTail, fit_tail

# Of the part of a row's distribution that lies beyond all masses and is not hidden by censoring:
# the shares beyond its threshold, and beyond the quantile that sets its scale.
LEVELS = np.array([[0.5], [0.1]])
# The knots past the data: by how many nats the tail has fallen there, and how many rows it ends at.
FALLS = np.array([0.15, 0.35, 0.7, 1.4, 2.5, 4.0, 6.0, 8.0, 10.5, 13.0, 16.0, 19.0, 22.0])
# The heaviest tail allowed: the pooled one, by a margin, within these limits of 1 / tail index.
SHAPE_MARGIN, SHAPE_LIMITS = 0.05, (0.4, 0.9)
LAST_ROWS = 1e-4
DISTANCES = np.geomspace(1e-3, 1e12, 160)  # that are tried for them, in scales


@dataclass(frozen=True)
class ConditionalTail:
    """Values are multiplied by `side`, so that the tail is always the upper one."""

    side: int
    smooth: Axis  # without a grid
    marginal: Marginal
    thresholds: Floats
    scales: Floats
    weights: Floats  # each row's chance to pass its threshold, over the average chance
    pareto: ParetoTail

    @classmethod
    def fit(cls, axis: Axis, marginal: Marginal, side: int) -> Self | None:
        """None if a bound or a cap ends this side, or too few rows are in it."""
        ordinary = marginal.exact & ~marginal.on_mass
        if axis.is_bounded(side) or not ordinary.any():
            return None
        smooth = axis.without_grid
        near, far = np.sort(side * np.stack([marginal.lower, marginal.upper]), axis=0)
        hidden = np.isinf(far) & ~marginal.exact
        first = np.max(side * axis.mass_edges, initial=-np.inf)
        last = far[ordinary].max() if (near[hidden] >= near[ordinary].max()).any() else np.inf
        start, end = _beyond(marginal.cdf_by_row(side * np.array([[first], [last]])), side)
        levels = (end + (start - end) * LEVELS).clip(SMALLEST, 1 - SMALLEST)
        thresholds, outer = side * smooth.value(marginal.predicted.quantile(-side * ndtri(levels)))
        scales = (outer - thresholds) / np.log(levels[0] / levels[1])
        if not (usable := np.isfinite(scales) & (scales > 0)).any():
            return None
        scales = np.where(usable, scales, np.median(scales[usable]))

        # A value on a grid, or in a finite interval, is placed at random within it.
        width = np.nan_to_num(far - near, nan=0.0, posinf=0.0)
        within = width * np.random.default_rng(0).random(len(far))
        place = np.where(np.isinf(near), far, near) + within
        values = np.where(place > first, side * smooth.value(side * place), -np.inf)
        # Errors in the rows' scales look like a heavier tail, but the pooled one is no lighter.
        pooled = fit_tail(values - np.median(thresholds), ~hidden, marginal.counts)
        heaviest = np.clip(pooled.shape + SHAPE_MARGIN if pooled else 0.0, *SHAPE_LIMITS)
        pareto = fit_tail((values - thresholds) / scales, ~hidden, marginal.counts, heaviest)
        if pareto is None:
            return None
        weights = levels[0] / (levels[0] @ marginal.shares)
        return cls(side, smooth, marginal, thresholds, scales, weights, pareto)

    def _survival(self, values: Floats) -> tuple[Floats, np.ndarray]:
        """Each row's chance to exceed these values (G,), and where they lie in its tail."""
        excesses = (values[:, None] - self.thresholds) / self.scales
        chances = np.minimum(self.weights * self.pareto.share, 1.0)
        survival = chances * np.exp(-self.pareto.cumulative_hazard(excesses))
        return survival, excesses > self.pareto.start

    def change_in_cdf(self, knots: Floats, cdf_by_row: Floats) -> Floats:
        """How the average CDF at these latent values moves if this tail replaces the model's."""
        survival, in_tail = self._survival(self.side * self.smooth.value(knots))
        change = np.where(in_tail, survival - _beyond(cdf_by_row, self.side), 0.0)
        return -self.side * change @ self.marginal.shares

    def continued(
        self, axis: Axis, knot: float, expected: float, wanted: float
    ) -> tuple[Axis, Floats, Floats]:
        """Knots past the outermost one, their CDF, and the axis with its warp drawn out to them.

        The tail is scaled by as much as the data moved the CDF there, from `expected` to `wanted`.
        """
        side, marginal = self.side, self.marginal
        start = side * self.smooth.value(np.array(knot))
        values = start + np.median(self.scales) * DISTANCES
        share, expected_share = _beyond(np.array([wanted, expected]), side)
        survival = self._survival(values)[0] @ marginal.shares
        survival *= share / max(expected_share, survival[0])
        goals = share * np.exp(-FALLS)
        goals = goals[goals * marginal.counts.sum() > LAST_ROWS]
        chosen = np.unique(np.searchsorted(-survival, -goals).clip(max=len(values) - 1))[::side]
        chosen = chosen[survival[chosen] > SMALLEST]
        if len(chosen):
            axis = replace(axis, warp=axis.warp.covering(side * values[chosen]))
        knots = axis.without_grid.above(side * values[chosen])
        return axis, knots, _beyond(survival[chosen], side)


def _beyond(cdf: Floats, side: int) -> Floats:
    """From the CDF to the probability on that side, and back."""
    return 1 - cdf if side > 0 else cdf
