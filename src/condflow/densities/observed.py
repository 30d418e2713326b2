"""The distribution of the targets themselves, from a density on their latent axes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.densities.axis import Axis
from condflow.densities.base import Joint, Rows, Univariate
from condflow.numerics.arrays import Floats, logsumexp

_CELL_POINTS = 16  # at which a joint density is averaged over a cell


@dataclass(frozen=True)
class Observed(Univariate):
    """One target. `logpdf` is a log probability where a value owns an interval of the axis."""

    latent: Univariate
    axis: Axis

    def __len__(self) -> int:
        return len(self.latent)

    def take(self, rows: Rows) -> Self:
        return replace(self, latent=self.latent.take(rows))

    @property
    def step(self) -> float:
        return 0.0 if self.axis.grid is None else self.axis.grid.step

    @property
    def atoms(self) -> tuple[float, ...]:
        return () if self.step else tuple(self.axis.masses.tolist())

    def snap(self, y: Floats) -> Floats:
        return y if self.axis.grid is None else self.axis.grid.nearest(y)

    def logpdf(self, y: Floats) -> Floats:
        y = np.broadcast_to(y, np.broadcast_shapes(y.shape, (len(self),)))
        lower, upper = self.axis.below(y), self.axis.above(y)
        if self.step:
            result = np.full(y.shape, -np.inf)
        else:
            result = self.latent.logpdf(lower) + self.axis.log_slope(y)
        owners = np.nonzero(lower < upper)
        if len(owners[0]):
            result[owners] = _log_mass(self.latent.take(owners[-1]), lower[owners], upper[owners])
        return result

    def logcdf(self, y: Floats) -> Floats:
        return self.latent.logcdf(self.axis.above(y))

    def logsf(self, y: Floats) -> Floats:
        return self.latent.logsf(self.axis.above(y))

    def quantile(self, z: Floats) -> Floats:
        return self.axis.value(self.latent.quantile(z))


def _log_mass(latent: Univariate, lower: Floats, upper: Floats) -> Floats:
    ends = np.stack([lower, upper])
    below, above = latent.logcdf(ends), latent.logsf(ends)
    near, far = np.where(below[1] < above[0], below[::-1], above)
    return np.where(near > far, near + np.log(-np.expm1(far - near)), -np.inf)


@dataclass(frozen=True)
class ObservedJoint(Joint):
    """Several targets. A cell's probability is the latent density averaged over fixed points."""

    latent: Joint
    axes: tuple[Axis, ...]

    @property
    def n_targets(self) -> int:
        return len(self.axes)

    def __len__(self) -> int:
        return len(self.latent)

    def take(self, rows: Rows) -> Self:
        return replace(self, latent=self.latent.take(rows))

    def marginal(self, target: int) -> Univariate:
        return Observed(self.latent.marginal(target), self.axes[target])

    def draw(self, uniforms: Floats) -> Floats:
        latent = self.latent.draw(uniforms)
        return np.stack([axis.value(latent[..., j]) for j, axis in enumerate(self.axes)], axis=-1)

    def logpdf(self, y: Floats) -> Floats:
        starts, widths = np.zeros_like(y), np.zeros_like(y)
        log_volume = np.zeros(y.shape[:-1])
        for j, axis in enumerate(self.axes):
            lower, upper = axis.finite_cell(y[..., j])
            cell = lower < upper
            possible = np.isfinite(lower) & (cell | (axis.grid is None))
            starts[..., j] = np.where(possible, lower, 0.0)
            widths[..., j] = np.where(cell, upper - lower, 0.0)
            size = np.where(cell, np.log(widths[..., j]), axis.log_slope(y[..., j]))
            log_volume += np.where(possible, size, -np.inf)
        if not widths.any():
            return self.latent.logpdf(starts) + log_volume
        heights = [self.latent.logpdf(starts + widths * u) for u in _cell_points(self.n_targets)]
        return logsumexp(np.stack(heights)) - np.log(_CELL_POINTS) + log_volume


def _cell_points(n_targets: int) -> Floats:
    """A fixed Latin hypercube in the unit cube, shape (points, d)."""
    strata = np.tile(np.arange(0.5, _CELL_POINTS)[:, None] / _CELL_POINTS, n_targets)
    return np.random.default_rng(0).permuted(strata, axis=0)
