"""The distribution of the targets themselves, from a density on their latent axes."""

from dataclasses import replace
from typing import Self

import numpy as np

from condflow.densities import fine_grids
from condflow.densities.mapped import Mapped
from condflow.densities.rescaled import Rescaled
from condflow.distribution.density import Density, Joint, Univariate
from condflow.distribution.expectations import Integrand, per_row
from condflow.numerics.arrays import Floats, logsumexp
from condflow.numerics.parallel import cached
from condflow.numerics.quadrature import sobol_points
from condflow.targets.axis import Axis

_CELL_POINTS = 32  # at which a joint density is averaged over a cell


def in_target_units(latent: Density, axes: tuple[Axis, ...]) -> Density:
    """The density of the targets themselves, from the one on their latent axes."""
    if isinstance(latent, Univariate):
        return observe(latent, axes[0])
    assert isinstance(latent, Joint)
    return ObservedJoint(latent, axes)


def observe(latent: Univariate, axis: Axis) -> Univariate:
    """The density of one target."""
    if axis.is_linear:
        return Rescaled(latent, float(axis.value(np.zeros(()))), axis.unit)
    return Observed(latent, axis)


class Observed(Mapped, Univariate):
    """One target. `logpdf` is a log probability where a value owns an interval of the axis."""

    def __init__(self, latent: Univariate, axis: Axis) -> None:
        self.latent, self.axis = latent, axis
        if axis.grid is None:
            self.atoms = tuple(axis.masses.tolist())
        else:
            self.step = axis.grid.step

    def rounded(self) -> Self:
        return self if self.step else super().rounded()  # a sum over a few cells stays exact

    def snap(self, y: Floats) -> Floats:
        return y if self.axis.grid is None else self.axis.grid.nearest(y)

    def logpdf(self, y: Floats) -> Floats:
        lower, upper = self.axis.below(y), self.axis.above(y)
        if self.step:
            return self.latent.log_mass(lower, upper)
        result = self.latent.logpdf(lower) + self.axis.log_slope(y)
        if (lower < upper).any():
            lower, upper = (np.broadcast_to(end, result.shape) for end in (lower, upper))
            at = np.nonzero(lower < upper)
            result[at] = self.latent.take(at[1]).log_mass(lower[at][None], upper[at][None])[0]
        return result

    def logcdf(self, y: Floats) -> Floats:
        return self.latent.logcdf(self.axis.above(y))

    def logsf(self, y: Floats) -> Floats:
        return self.latent.logsf(self.axis.above(y))

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.latent.tails(self.axis.above(y))

    def quantile(self, z: Floats) -> Floats:
        return self.axis.value(self.latent.quantile(z))

    def rough_quantile(self, z: Floats) -> Floats:
        return self.axis.value(self.latent.rough_quantile(z))

    def draw(self, uniforms: Floats) -> Floats:
        return self.axis.value(self.latent.draw(uniforms))

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.latent.lacks_moment(order) & np.isinf(self.axis.support)[:, None]

    def _unrounded(self) -> "Observed":
        return Observed(self.latent, replace(self.axis, grid=None))

    @cached
    def _on_a_fine_grid(self) -> np.ndarray:
        return fine_grids.is_fine(self._unrounded(), self.step)

    def _integrate_power(self, centre: Floats, order: int) -> Floats:
        if not self.step or not (fine := self._on_a_fine_grid).any():
            return super()._integrate_power(centre, order)
        moment, rows = np.empty(len(self)), np.flatnonzero(fine)
        smooth = self._unrounded().take(rows)
        moment[rows] = fine_grids.rounded_moment(smooth, self.step, centre[rows], order)
        if len(rows := np.flatnonzero(~fine)):
            moment[rows] = Univariate._integrate_power(self.take(rows), centre[rows], order)
        return moment

    def expect(
        self,
        f: Integrand,
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
        breaks: Floats | tuple[float, ...] = (),
    ) -> Floats:
        if self.step:
            return super().expect(f, lower, upper, breaks)
        axis, n = self.axis, len(self)
        low, high, *inner = axis.above(per_row(lower, upper, breaks, n))
        gap_ends = np.concatenate([axis.below(axis.masses), axis.above(axis.masses)])
        kinks = np.array([*inner, *np.outer(gap_ends[np.isfinite(gap_ends)], np.ones(n))])
        return self.latent.expect(lambda u, rows: f(axis.value(u), rows), low, high, kinks)


class ObservedJoint(Mapped, Joint):
    """Several targets. A cell's probability is the latent density averaged over fixed points."""

    def __init__(self, latent: Joint, axes: tuple[Axis, ...]) -> None:
        self.latent, self.axes, self.n_targets = latent, axes, len(axes)

    def cov(self) -> Floats:
        if not all(axis.is_linear for axis in self.axes):
            return super().cov()
        units = [axis.unit for axis in self.axes]
        return self.latent.cov() * np.outer(units, units)

    def marginal(self, target: int) -> Univariate:
        return observe(self.latent.marginal(target), self.axes[target])

    def draw(self, uniforms: Floats) -> Floats:
        return self._values(self.latent.draw(uniforms))

    def draw_for_all(self, uniforms: Floats) -> Floats:
        return self._values(self.latent.draw_for_all(uniforms))

    def _values(self, latent: Floats) -> Floats:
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
        points = sobol_points(_CELL_POINTS, self.n_targets)
        heights = [self.latent.logpdf(starts + widths * point) for point in points]
        return logsumexp(np.stack(heights)) - np.log(_CELL_POINTS) + log_volume
