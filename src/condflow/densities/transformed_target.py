"""The distribution of the targets themselves, from a density on their latent axes."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from condflow.densities import fine_grids
from condflow.densities.contamination import Contaminated
from condflow.distribution.density import Density, Joint, Rows, Univariate
from condflow.distribution.expectations import Breaks, Integrand, Limit, limits_and_breaks
from condflow.numerics.arrays import Floats, logsumexp
from condflow.numerics.parallel import cached
from condflow.numerics.quadrature import sobol_points
from condflow.targets.axis import Axis

_CELL_POINTS = 32  # at which a joint density is averaged over a cell


def in_target_units(latent: Density, axes: tuple[Axis, ...]) -> Density:
    """The density of the targets themselves, from the one on their latent axes."""
    if isinstance(latent, Joint):
        return JointTransformedTarget(latent, axes)
    return _transformed(latent.marginal(0), axes[0])


def _transformed(latent: Univariate, axis: Axis) -> Univariate:
    if outliers := axis.outliers:
        smooth = axis.without_grid
        lower, upper = smooth.finite_cell(outliers.values)
        scales = outliers.deviations * np.exp(smooth.log_slope(outliers.values))
        scales = np.where(lower < upper, (upper - lower) / 10, scales)  # one on a mass stays there
        latent = Contaminated(latent, outliers.shares, (lower + upper) / 2, scales)
    if axis.is_linear:
        return AffineTarget(latent, float(axis.value(np.zeros(()))), axis.unit)
    return TransformedTarget(latent, axis)


class _SharedTransform(Density):
    """A transform of `latent` that is the same in all rows, so rows and members pass through."""

    latent: Any

    @property
    def width(self) -> int:
        return self.latent.width

    def __len__(self) -> int:
        return len(self.latent)

    def take(self, rows: Rows) -> Self:
        return self._with_latent(self.latent.take(rows))

    def single_precision(self) -> Self:
        return self._with_latent(self.latent.single_precision())

    def members(self) -> tuple[Floats, Self]:
        weights, members = self.latent.members()
        return weights, self._with_latent(members)

    def _with_latent(self, latent: Density) -> Self:
        other = copy(self)
        other.latent = latent
        for name in vars(self).copy():
            if isinstance(getattr(type(self), name, None), cached):  # computed for the old rows
                vars(other).pop(name, None)
        return other


class _IncreasingTransform(_SharedTransform, Univariate):
    """An increasing map carries CDFs, quantiles and draws over unchanged."""

    _to_latent: Callable[[Any], Floats]  # the highest latent value that maps to y or below
    _to_target: Callable[[Floats], Floats]

    def logcdf(self, y: Floats) -> Floats:
        return self.latent.logcdf(self._to_latent(y))

    def logsf(self, y: Floats) -> Floats:
        return self.latent.logsf(self._to_latent(y))

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.latent.tails(self._to_latent(y))

    def quantile(self, z: Floats) -> Floats:
        return self._to_target(self.latent.quantile(z))

    def rough_quantile(self, z: Floats) -> Floats:
        return self._to_target(self.latent.rough_quantile(z))

    def draw(self, uniforms: Floats) -> Floats:
        return self._to_target(self.latent.draw(uniforms))


class AffineTarget(_IncreasingTransform):
    """shift + scale * U for a continuous U. Queries run on U, so a large shift costs no digits."""

    def __init__(self, latent: Univariate, shift: float, scale: float) -> None:
        self.latent, self.shift, self.scale = latent, shift, scale

    def _to_latent(self, y: Limit | Breaks) -> Floats:
        return (np.asarray(y) - self.shift) / self.scale

    def _to_target(self, u: Floats) -> Floats:
        return self.shift + self.scale * u

    def logpdf(self, y: Floats) -> Floats:
        return self.latent.logpdf(self._to_latent(y)) - math.log(self.scale)

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        cuts = map(self._to_latent, (lower, upper, breaks))
        return self.latent.expect(lambda u, rows: f(self._to_target(u), rows), *cuts)

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.latent.lacks_moment(order)

    def mean(self) -> Floats:
        return self._to_target(self.latent.mean())

    def mode(self) -> Floats:
        return self._to_target(self.latent.mode())

    def central_moment(self, order: int) -> Floats:
        return np.power(self.scale, order) * self.latent.central_moment(order)

    def standard_moment(self, order: int) -> Floats:
        return self.latent.standard_moment(order)

    def entropy(self) -> Floats:
        return self.latent.entropy() + math.log(self.scale)

    def excess(self, threshold: Floats, side: int) -> Floats:
        return self.scale * self.latent.excess(self._to_latent(threshold), side)

    def crps(self, y: Floats) -> Floats:
        return self.scale * self.latent.crps(self._to_latent(y))


class TransformedTarget(_IncreasingTransform):
    """One target whose axis is not linear: it has bounds, atoms or a grid.

    An atom or a grid value maps to an interval of the latent axis. `logpdf` is then the log
    probability of that interval.
    """

    def __init__(self, latent: Univariate, axis: Axis) -> None:
        self.latent, self.axis = latent, axis
        self._to_latent, self._to_target = axis.above, axis.value
        self._at_nodes: Callable[[Floats], Floats] = axis.value
        if axis.grid is None:
            self.atoms = tuple(axis.masses.tolist())
        else:
            self.step = axis.grid.step

    def single_precision(self) -> Self:
        """A grid stays in double precision, so that a sum over a few cells is exact."""
        if self.step:
            return self
        single = super().single_precision()
        if self.axis.calibration:
            single._at_nodes = self.axis.quick_value
        return single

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

    def lacks_moment(self, order: float) -> np.ndarray:
        # An estimated index is too uncertain to rule out a moment beyond the variance.
        estimated = np.less(self.axis.tail_indices, min(order, 2))[:, None]
        heavy = self.latent.lacks_moment(order) | estimated
        return heavy & np.isinf(self.axis.support)[:, None]

    def _unrounded(self, latent: Univariate) -> Univariate:
        return TransformedTarget(latent, self.axis.without_grid)

    @cached
    def _on_a_fine_grid(self) -> np.ndarray:
        return fine_grids.is_fine(self.latent, self._unrounded, self.step)

    def _integrate_power(self, centre: Floats, order: int) -> Floats:
        if not self.step or not (fine := self._on_a_fine_grid).any():
            return super()._integrate_power(centre, order)
        moment, rows = np.empty(len(self)), np.flatnonzero(fine)
        smooth = self._unrounded(self.latent.take(rows))
        moment[rows] = fine_grids.rounded_moment(smooth, self.step, centre[rows], order)
        if len(rows := np.flatnonzero(~fine)):
            moment[rows] = Univariate._integrate_power(self.take(rows), centre[rows], order)
        return moment

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        if self.step:
            return super().expect(f, lower, upper, breaks)
        axis, n = self.axis, len(self)
        low, high, *inner = axis.above(limits_and_breaks(lower, upper, breaks, n))
        kinks = np.array([*inner, *np.outer(axis.mass_edges, np.ones(n))])
        return self.latent.expect(lambda u, rows: f(self._at_nodes(u), rows), low, high, kinks)


class JointTransformedTarget(_SharedTransform, Joint):
    """Several targets. A cell's probability is the latent density averaged over fixed points."""

    def __init__(self, latent: Joint, axes: tuple[Axis, ...]) -> None:
        self.latent, self.axes, self.n_targets = latent, axes, len(axes)

    def cov(self) -> Floats:
        if not all(axis.is_linear for axis in self.axes):
            return super().cov()
        units = [axis.unit for axis in self.axes]
        return self.latent.cov() * np.outer(units, units)

    def marginal(self, target: int) -> Univariate:
        return _transformed(self.latent.marginal(target), self.axes[target])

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
        log_densities = [self.latent.logpdf(starts + widths * point) for point in points]
        return logsumexp(np.stack(log_densities)) - np.log(_CELL_POINTS) + log_volume
