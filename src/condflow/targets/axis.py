"""The monotone map between a target and the latent axis on which densities are fitted.

Every value owns an interval of that axis, and its probability is that of the interval. An ordinary
value owns a point, a value on a grid its cell, a mass a gap, and a mass on a bound all beyond it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats
from condflow.numerics.lookup import LookupTable
from condflow.persistence.registry import DropsCaches, stored
from condflow.targets.outliers import Outliers
from condflow.targets.warps import MonotoneSpline, Warp

GRID_TOLERANCE = 1e-3  # in steps: enough for a grid that was stored as float32
_ROOT_ERROR = 1e-9  # a latent quantile this close to the top of a cell belongs to that cell


@stored("Grid")
@dataclass(frozen=True)
class Grid:
    """The values origin + k step, for whole k."""

    step: float
    origin: float

    def position(self, y: Floats) -> Floats:
        """k, which is a whole number exactly if y is on the grid."""
        k = (y - self.origin) / self.step
        nearest = np.rint(k)
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(k - nearest) <= GRID_TOLERANCE, nearest, k)

    def value(self, k: Floats) -> Floats:
        if self.step >= 1:
            return self.origin + k * self.step
        per_unit = 1 / self.step  # 3 / 10 is 0.3, but 3 * 0.1 is not
        return (self.origin * per_unit + k) / per_unit

    def holds(self, y: Floats) -> NDArray[np.bool_]:
        k = self.position(y)
        return k == np.rint(k)

    def nearest(self, y: Floats) -> Floats:
        return self.value(np.rint(self.position(y)))


@stored("Axis")
@dataclass(frozen=True)
class Axis(DropsCaches):
    """latent = calibration(warp(y) / scale + offset), where the offset jumps at each mass.

    A mass on a bound has an infinite jump. A bound without a mass is part of the warp.
    """

    warp: Warp
    scale: float
    masses: Floats  # (m,), ascending
    offsets: Floats  # (m + 1,): below, between and above the masses
    reach: tuple[float, float]  # where the intervals of the outermost masses are cut to be finite
    grid: Grid | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)  # that hold no mass
    calibration: MonotoneSpline | None = None
    tail_indices: tuple[float, float] = (np.inf, np.inf)  # that calibration found
    outliers: Outliers | None = None
    uncensored: tuple[float, float] = (-np.inf, np.inf)  # censoring hid all values beyond these

    @property
    def is_continuous(self) -> bool:
        return self.grid is None and not len(self.masses)

    @property
    def is_linear(self) -> bool:
        bent = self.warp.low != self.warp.high or self.warp.bounds or self.calibration
        return self.is_continuous and not bent

    @property
    def unit(self) -> float:
        """How far y moves for one latent unit, at the centre of the warp."""
        return self.scale * self.warp.width

    @property
    def support(self) -> tuple[float, float]:
        return (
            float(self.masses[0]) if np.isinf(self.offsets[0]) else self.bounds[0],
            float(self.masses[-1]) if np.isinf(self.offsets[-1]) else self.bounds[1],
        )

    def is_bounded(self, side: int) -> bool:
        """Whether a bound, stated or guessed, or a cap ends the lower (-1) or the upper side."""
        capped = np.isfinite(self.reach[side > 0]) or np.isfinite(self.support[side > 0])
        return bool(capped or any(bound.side == side for bound in self.warp.bounds))

    @property
    def mass_edges(self) -> Floats:
        """The finite ends of the masses' latent intervals."""
        ends = np.concatenate([self.below(self.masses), self.above(self.masses)])
        return np.unique(ends[np.isfinite(ends)])

    @cached_property
    def without_grid(self) -> "Axis":
        return replace(self, grid=None)

    @cached_property
    def quick_value(self) -> LookupTable:
        """`value` to about six digits, for the millions of nodes of a quadrature."""
        return LookupTable(self.value)

    def below(self, y: Floats) -> Floats:
        """The latent point under which lie exactly the values < y."""
        if self.grid is not None:
            y = self.grid.value(np.ceil(self.grid.position(y)) - 0.5)
        return self._latent(y, "left")

    def above(self, y: Floats) -> Floats:
        """The latent point under which lie exactly the values <= y."""
        if self.grid is not None:
            y = self.grid.value(np.floor(self.grid.position(y)) + 0.5)
        return self._latent(y, "right")

    def finite_cell(self, y: Floats) -> tuple[Floats, Floats]:
        """[below(y), above(y)], less the outer part of a bound's or a cap's interval."""
        lower, upper = self.below(y), self.above(y)
        low, high = self._calibrated(np.array(self.reach))
        return (
            np.where(upper > low, np.maximum(lower, low), lower),
            np.where(lower < high, np.minimum(upper, high), upper),
        )

    def log_slope(self, y: Floats) -> Floats:
        """log d latent / dy, away from the masses."""
        log_slope = self.warp.log_slope(y) - np.log(self.scale)
        if self.calibration is None:
            return log_slope
        return log_slope + np.log(self.calibration.forward(self._uncalibrated(y, "left"))[1])

    def value(self, latent: Floats) -> Floats:
        """The value that owns a latent point."""
        if self.calibration:
            latent = self.calibration.inverse(latent)
        if self.is_continuous:
            y = self.warp.inverse((latent - self.offsets[0]) * self.scale)
            return self._within_bounds(y, latent) if self.warp.bounds else y
        tops = self._uncalibrated(self.masses, "right")
        passed = np.searchsorted(tops + _ROOT_ERROR, latent).clip(max=len(tops))
        with np.errstate(invalid="ignore"):
            smooth = latent - self.offsets[passed] - (0 if self.grid is None else _ROOT_ERROR)
        # Inside a gap the smooth inverse overshoots the mass; under a hard bound it is inf or NaN.
        ends = np.concatenate([self.bounds[:1], self.masses, self.bounds[1:]])
        y = np.fmax(np.fmin(self.warp.inverse(smooth * self.scale), ends[passed + 1]), ends[passed])
        if self.grid is not None:
            y = self.grid.value(np.ceil((y - self.grid.origin) / self.grid.step - 0.5)) + 0.0
        y = self._within_bounds(y, latent) if self.warp.bounds else y
        return np.where(np.isnan(latent), np.nan, y)

    def _within_bounds(self, y: Floats, latent: Floats) -> Floats:
        """Rounding in the warp must neither cross a bound nor stop short of it."""
        return np.where(np.isinf(latent), latent, y).clip(*self.support)

    def _latent(self, y: Floats, side: Literal["left", "right"]) -> Floats:
        return self._calibrated(self._uncalibrated(y, side))

    def _calibrated(self, latent: Floats) -> Floats:
        return latent if self.calibration is None else self.calibration.forward(latent)[0]

    def _uncalibrated(self, y: Floats, side: Literal["left", "right"]) -> Floats:
        offset = self.offsets[np.searchsorted(self.masses, y, side)]
        return self.warp(y) / self.scale + offset
