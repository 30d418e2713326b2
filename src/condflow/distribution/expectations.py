"""Expectations by adaptive quadrature, for one target: continuous, with atoms, or on a grid.

A panel is one interval of the quadrature. The body lies between the normal scores -6 and 6.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from condflow.distribution.pointwise import GRID_TOLERANCE, BaseUnivariate
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.quadrature import NODES, TOLERANCE, Measure, Panels, apply_rule, integrate

Integrand = Callable[[Floats, Index], Floats]  # of values (G, m), and the row of each column
Limit = Floats | float
Breaks = Floats | tuple[float, ...]

# Panel edges, as normal scores. The outer ones serve only where a tail is heavy enough to count:
# beyond 26 lies less than a millionth of the mean, even for a tail index of 1.05.
INNER = np.array([-6.0, -4.2, -2.8, -1.7, -0.8, 0.0, 0.8, 1.7, 2.8, 4.2, 6.0])[:, None]
CENTRAL = INNER[4:7]
OUTER = np.array([6.0, 8.0, 11.0, 15.0, 20.0, 26.0])[:, None]
OUTER_MASS = 1e-9  # beyond INNER, on each side
LARGEST = 1e150  # values are clipped to this, so that their squares stay finite
CHECKED_TOLERANCE = 4e-5  # looser than usual: with known masses, errors are overestimated
PANEL_VALUES = 4  # evaluations per row, for sizing blocks; `integrate` splits its work further
RUN = 3 * len(NODES) - 1  # cells of a grid that one panel sums exactly
RESOLUTION = 1e-6  # relative: differences of the CDF over less than this are rounding noise


def cut(edges: Floats, breaks: Floats, lower: Floats, upper: Floats) -> Floats:
    """The edges with the breaks among them, all held between the limits."""
    if len(breaks):
        edges = np.sort(np.concatenate([edges, np.clip(breaks, edges[0], edges[-1])]), axis=0)
    return np.clip(edges, lower, upper)


def limits_and_breaks(lower: Limit, upper: Limit, breaks: Breaks, n: int) -> Floats:
    """The limits and then the breaks, in one array of shape (2 + B, n)."""
    cuts = np.empty((2 + len(breaks), n))
    cuts[0], cuts[1] = lower, upper
    cuts[2:] = breaks if np.ndim(breaks) == 2 else np.reshape(breaks, (-1, 1))
    return cuts


def integrate_outward(
    over: Callable[[Floats, Index, Floats], tuple[Floats, Floats]], at_ends: Floats
) -> Floats:
    """Integrates the body of each row, and then those tails whose integrand has not died away.

    `over(scores, rows, scale)` integrates between normal scores, and `at_ends` (2, n) is the
    integrand at the body's two ends.
    """
    n = at_ends.shape[1]
    total, magnitude = over(INNER, np.arange(n), np.zeros(n))
    for scores, at_end in zip((-OUTER[::-1], OUTER), at_ends, strict=True):
        rows = np.flatnonzero(np.abs(at_end) * OUTER_MASS >= TOLERANCE * magnitude)
        if len(rows):
            total[rows] += over(scores, rows, magnitude[rows])[0]
    return total


class _PanelLayout:
    """Places nodes evenly in arcsinh(y): linear near the centre, logarithmic in the tails."""

    def __init__(self, density: BaseUnivariate) -> None:
        self.density, self.rows = density, np.arange(len(density))
        self.body = np.clip(density.rough_quantile(INNER), -LARGEST, LARGEST)
        self.centre = self.body[len(INNER) // 2]
        reach = np.abs(self.body - self.centre)
        self.unit = np.where(reach > 0, reach, LARGEST).min(axis=0)

    def edges(self, scores: Floats, rows: Index, cuts: Floats) -> Floats:
        """Panel edges near these quantiles and at the breaks. `cuts` is `limits_and_breaks`."""
        density, step, edges = self.density, self.density.step, self.body
        if scores is not INNER:
            edges = np.clip(density.take(rows).rough_quantile(scores), -LARGEST, LARGEST)
        if step:  # whole runs of cells, since a run costs no more than one cell
            origin = self.centre[rows] - step * (RUN // 2)
            runs = np.ceil((edges - origin) / (RUN * step) - RESOLUTION) - (scores <= 0)
            edges, cuts = density.snap(origin + runs * RUN * step), _floor(density, cuts)
        return cut(edges, cuts[2:], cuts[0], cuts[1])

    def _warp(
        self, low: Floats, high: Floats, rows: Index, shares: Floats
    ) -> tuple[Floats, Floats]:
        """The points at these shares of each panel, and their slopes in the share."""
        centre, unit = self.centre[rows], self.unit[rows]
        start, end = np.arcsinh((low - centre) / unit), np.arcsinh((high - centre) / unit)
        growth = np.exp(start + (end - start) * shares)
        rising, falling = 0.5 * unit * growth, 0.5 * unit / growth
        y = np.clip(centre + (rising - falling), *np.nextafter([low, high], [high, low]))
        return y, (end - start) * (rising + falling)

    def integrate(
        self, measure: Measure, edges: Floats, rows: Index, **options: Any
    ) -> tuple[Floats, Floats]:
        def split(low: Floats, high: Floats, rows: Index) -> Floats:
            return self.density.snap(self._warp(low, high, rows, np.array(0.5))[0])

        width = self.density.width * (3 if self.density.step else 1)
        return integrate(measure, edges, rows, width=width, split=split, **options)

    def points(self, low: Floats, high: Floats, rows: Index) -> tuple[Floats, Floats]:
        """The rule's nodes (Q, P, m) in each panel, and the length that each stands for."""
        return self._warp(low, high, rows, NODES)

    def cells(self, low: Floats, high: Floats, rows: Index) -> tuple[Floats, Floats, np.ndarray]:
        """Grid values (RUN + 1, P, m), and their weights in the sum over each panel (low, high].

        A panel of at most RUN cells is summed exactly: its values are `low` and then its cells.
        A longer one integrates the linear interpolation of its terms. Each node then has three
        grid values: the two around it, and the one before, whose CDF gives the first one's mass.
        The third result marks the panels that are summed exactly.
        """
        step, places = self.density.step, np.arange(RUN + 1).reshape(-1, 1, 1)
        count = np.rint((high - low) / step)
        short = count <= RUN
        y, lengths = self.points(low + step / 2, high + step / 2, rows)
        # Far out, one cell's mass is lost in rounding, so there several count as one.
        stride = step * np.maximum(np.rint(RESOLUTION * np.abs(y - self.centre[rows]) / step), 1.0)
        before = self.density.snap(y - stride / 2)
        onward = (y - before) / stride
        around = np.stack([before - stride, before, before + stride], axis=1)
        around = around.reshape(len(places), *low.shape)
        shares = np.stack([0 * onward, 1 - onward, onward], axis=1) * (lengths / stride)[:, None]
        cells = self.density.snap(np.where(short, low + step * places, around))
        weights = np.where(short, (places > 0) & (places <= count), shares.reshape(around.shape))
        return cells, weights, short


def _floor(density: BaseUnivariate, y: Floats) -> Floats:
    """The highest value of the grid that does not exceed y."""
    return np.where(np.isfinite(y), density.snap(y - density.step * (0.5 - GRID_TOLERANCE)), y)


def _at_nodes(f: Callable[[Floats], Any], y: Floats) -> Floats:
    """A function of values (G, m), or a tuple of such, for values (Q, P, m)."""
    values = np.asarray(f(y.reshape(-1, y.shape[-1])))
    return values.reshape(*values.shape[:-2], *y.shape)


def _by_node(terms: Floats) -> Floats:
    return terms.reshape(len(NODES), -1, *terms.shape[1:]).sum(axis=1)


def _sum_short(short: np.ndarray, terms: Floats, long: Panels) -> Panels:
    return Panels(np.where(short, terms.sum(axis=0), long.integral), np.where(short, 0, long.error))


def _with_mass(weights: Floats, values: Floats, mass: Floats) -> Panels:
    """Each panel's known mass times its average value. Mass that the nodes missed is an error."""
    found = apply_rule(_by_node(weights)).integral
    middle = values[len(values) // 2]
    offset, error = apply_rule(_by_node(weights * (values - middle)))
    integral = mass * (middle + np.where(found > 0, offset / found, 0.0))
    error += np.abs(found - mass) * np.ptp(values, axis=0)
    return Panels(np.where(mass > 0, integral, 0.0), np.where(mass > 0, error, 0.0))


def expect(density: BaseUnivariate, f: Integrand, cuts: Floats, of_logpdf: bool = False) -> Floats:
    """E[f(Y, rows); lower < Y <= upper], from the density on panels between its quantiles.

    `cuts` comes from `limits_and_breaks`. With `of_logpdf`, f gets the log density in place of Y.
    """
    layout = _PanelLayout(density)

    def at(y: Floats) -> Floats:
        return f(density.logpdf(y) if of_logpdf else y, layout.rows)

    def values_at(y: Floats, weights: Floats, rows: Index) -> Floats:
        values = _at_nodes(lambda y: f(y, rows), y)
        return np.where((weights > 0) | np.isfinite(values), values, 0.0)

    def measure_points(low: Floats, high: Floats, rows: Index) -> Panels:
        subset, (y, lengths) = density.take(rows), layout.points(low, high, rows)
        log_p = _at_nodes(subset.logpdf, y)
        weights = np.exp(log_p) * lengths
        values = values_at(log_p if of_logpdf else y, weights, rows)
        return _with_mass(weights, values, subset.mass(low, subset.below(high)))

    def measure_cells(low: Floats, high: Floats, rows: Index) -> Panels:
        subset, (cells, weights, short) = density.take(rows), layout.cells(low, high, rows)
        cdf, sf = _at_nodes(subset.tails, cells)
        weights[1:] *= np.where(cdf[1:] < 0.5, np.diff(cdf, axis=0), -np.diff(sf, axis=0))
        values = values_at(_at_nodes(subset.logpdf, cells) if of_logpdf else cells, weights, rows)
        long = _with_mass(weights, values, subset.mass(low, high))
        return _sum_short(short, weights * values, long)

    def over(scores: Floats, rows: Index, scale: Floats) -> tuple[Floats, Floats]:
        measure = measure_cells if density.step else measure_points
        edges = layout.edges(scores, rows, cuts[:, rows])
        if density.step and scores is not INNER:  # the body's runs reach past its quantiles
            body = layout.edges(INNER, layout.rows, cuts)[:, rows]
            edges = np.maximum(edges, body[-1]) if scores[0] > 0 else np.minimum(edges, body[0])
        return layout.integrate(measure, edges, rows, scale=scale, tolerance=CHECKED_TOLERANCE)

    atoms = density.atoms_by_row()
    cuts = np.concatenate([cuts, atoms])
    total = integrate_outward(over, at(layout.body[[0, -1]]))
    if len(atoms):
        masses = np.exp(density.logpdf(atoms)) * ((cuts[0] < atoms) & (atoms <= cuts[1]))
        total += np.where(masses > 0, masses * at(atoms), 0.0).sum(axis=0)
    return total


def entropy(density: BaseUnivariate) -> Floats:
    # Subtracting a typical log density keeps the relative tolerance independent of the units.
    level = density.logpdf(density.snap(density.rough_quantile(CENTRAL))).max(axis=0)
    level = np.where(np.isfinite(level), level, 0.0) + 1
    cuts = limits_and_breaks(-np.inf, np.inf, (), len(density))
    return expect(density, lambda log_p, rows: level[rows] - log_p, cuts, of_logpdf=True) - level


def crps(density: BaseUnivariate, observed: Floats) -> Floats:
    """The integral of the squared distance between the CDF and a step at the observed value."""
    layout, step = _PanelLayout(density), density.step
    near = np.clip(observed, layout.body[0], layout.body[-1])
    rest = np.abs(observed - near)
    if step:
        # The CDF at a grid value holds up to the next one, so the panels shift down by one step.
        floor = _floor(density, near)
        rest += (near - floor) * (2 * density.tails(floor[None])[0][0] - 1)
        near = floor - step

    def measure(low: Floats, high: Floats, rows: Index) -> Panels:
        y, weights, *short = (layout.cells if step else layout.points)(low, high, rows)
        cdf, sf = _at_nodes(density.take(rows).tails, y)
        terms = weights * np.where(low + high < 2 * near[rows], cdf, sf) ** 2
        if step:
            terms[1:] *= np.diff(y, axis=0)
            return _sum_short(short[0], terms, apply_rule(_by_node(terms)))
        return apply_rule(terms)

    cuts = limits_and_breaks(-np.inf, np.inf, np.vstack([near, density.atoms_by_row()]), len(near))
    edges = layout.edges(INNER, layout.rows, cuts)
    return rest + layout.integrate(measure, edges, layout.rows)[0]
