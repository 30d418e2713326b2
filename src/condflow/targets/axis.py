"""The monotone map between a target and the latent axis on which densities are fitted.

Every value owns an interval of that axis, and its probability is that of the interval. An ordinary
value owns a point, a value on a grid its cell, a mass a gap, and a hard bound all beyond it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

GRID_TOLERANCE = 1e-3  # in steps: enough for a grid that was stored as float32
_ROOT_ERROR = 1e-9  # a latent quantile this close to the top of a cell belongs to that cell


@stored("Warp")
@dataclass(frozen=True)
class Warp:
    """asinh(t) for t = (y - centre) / width in [low, high], continued by straight lines.

    The lines keep the latent tail index, and so the mean. With low = high = 0 the warp is linear.
    """

    centre: float
    width: float
    low: float = 0.0
    high: float = 0.0

    def __call__(self, y: Floats) -> Floats:
        t = (y - self.centre) / self.width
        if self.low == self.high:
            return t
        inner = np.clip(t, self.low, self.high)
        return np.arcsinh(inner) + (t - inner) / np.hypot(1.0, inner)

    def inverse(self, warped: Floats) -> Floats:
        if self.low == self.high:
            return self.centre + self.width * warped
        inner = np.clip(warped, np.arcsinh(self.low), np.arcsinh(self.high))
        return self.centre + self.width * (np.sinh(inner) + (warped - inner) * np.cosh(inner))

    def log_slope(self, y: Floats) -> Floats:
        inner = np.clip((y - self.centre) / self.width, self.low, self.high)
        return -np.log(np.hypot(1.0, inner)) - np.log(self.width)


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
class Axis:
    """latent = warp(y) / scale + offset, where the offset jumps at each mass.

    A hard bound is a mass with an infinite jump.
    """

    warp: Warp
    scale: float
    masses: Floats  # (m,), ascending
    offsets: Floats  # (m + 1,): below, between and above the masses
    reach: tuple[float, float]  # where the intervals of the outermost masses are cut to be finite
    grid: Grid | None = None

    @property
    def is_continuous(self) -> bool:
        return self.grid is None and not len(self.masses)

    @property
    def is_linear(self) -> bool:
        return self.is_continuous and self.warp.low == self.warp.high

    @property
    def unit(self) -> float:
        """How far y moves for one latent unit, at the centre of the warp."""
        return self.scale * self.warp.width

    @property
    def support(self) -> tuple[float, float]:
        return (
            float(self.masses[0]) if np.isinf(self.offsets[0]) else -np.inf,
            float(self.masses[-1]) if np.isinf(self.offsets[-1]) else np.inf,
        )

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
        low, high = self.reach
        return (
            np.where(upper > low, np.maximum(lower, low), lower),
            np.where(lower < high, np.minimum(upper, high), upper),
        )

    def log_slope(self, y: Floats) -> Floats:
        """log d latent / dy, away from the masses."""
        return self.warp.log_slope(y) - np.log(self.scale)

    def value(self, latent: Floats) -> Floats:
        """The value that owns a latent point."""
        if self.is_continuous:
            return self.warp.inverse((latent - self.offsets[0]) * self.scale)
        tops = self._latent(self.masses, "right")
        passed = np.searchsorted(tops + _ROOT_ERROR, latent).clip(max=len(tops))
        with np.errstate(invalid="ignore"):
            smooth = latent - self.offsets[passed] - (0 if self.grid is None else _ROOT_ERROR)
        # Inside a gap the smooth inverse overshoots the mass; under a hard bound it is inf or NaN.
        ends = np.concatenate([[-np.inf], self.masses, [np.inf]])
        y = np.fmax(np.fmin(self.warp.inverse(smooth * self.scale), ends[passed + 1]), ends[passed])
        if self.grid is not None:
            y = self.grid.value(np.ceil((y - self.grid.origin) / self.grid.step - 0.5)) + 0.0
        return np.where(np.isnan(latent), np.nan, y)

    def _latent(self, y: Floats, side: Literal["left", "right"]) -> Floats:
        offset = self.offsets[np.searchsorted(self.masses, y, side)]
        return self.warp(y) / self.scale + offset
