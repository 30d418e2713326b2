"""Expectations under any density of one target, with or without masses."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from condflow.numerics.arrays import Floats
from condflow.numerics.quadrature import NODES, TOLERANCE, Index, Panels, apply_rule, integrate

if TYPE_CHECKING:
    from condflow.densities.base import Univariate

Integrand = Callable[[Floats, Index], Floats]  # of values (G, m), and the row of each column

# Panel edges, as normal scores. The outer ones serve only where a tail is heavy enough to count:
# beyond 26 lies less than a millionth of the mean, even for a tail index of 1.05.
INNER = np.array([-6.0, -4.2, -2.8, -1.7, -0.8, 0.0, 0.8, 1.7, 2.8, 4.2, 6.0])[:, None]
OUTER = np.array([6.0, 8.0, 11.0, 15.0, 20.0, 26.0])[:, None]
OUTER_MASS = 1e-9  # beyond INNER, on each side
LARGEST = 1e150
PANEL_VALUES = 40  # what a row counts for in a block of work: panels are split for only a few
CELLS = np.arange(1, 2 * len(NODES) + 1).reshape(-1, 1, 1)


def cut(edges: Floats, breaks: Floats, lower: Floats, upper: Floats) -> Floats:
    """The edges with the breaks among them, all held between the limits."""
    if len(breaks):
        edges = np.sort(np.concatenate([edges, np.clip(breaks, edges[0], edges[-1])]), axis=0)
    return np.clip(edges, lower, upper)


def per_row(
    lower: Floats | float, upper: Floats | float, breaks: Floats | tuple[float, ...], n: int
) -> Floats:
    """The limits and then the breaks, in one array of shape (2 + B, n)."""
    marks = np.empty((2 + len(breaks), n))
    marks[0], marks[1] = lower, upper
    marks[2:] = breaks if np.ndim(breaks) == 2 else np.reshape(breaks, (-1, 1))
    return marks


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
        rows = np.flatnonzero(np.abs(at_end) * OUTER_MASS >= 0.05 * TOLERANCE * magnitude)
        if len(rows):
            total[rows] += over(scores, rows, magnitude[rows])[0]
    return total


class _Axis:
    """Panels along y: even near the centre and logarithmic far out, where tails are powers."""

    def __init__(self, density: "Univariate", f: Integrand, marks: Floats) -> None:
        self.density, self.f, self.marks = density, f, marks
        self.rows = np.arange(len(density))
        self.body = np.clip(density.rough_quantile(INNER), -LARGEST, LARGEST)
        self.centre = self.body[len(INNER) // 2]
        reach = np.abs(self.body - self.centre)
        self.unit = np.where(reach > 0, reach, LARGEST).min(axis=0)

    def _between(self, low: Floats, high: Floats, rows: Index, shares: Floats) -> Floats:
        centre, unit = self.centre[rows], self.unit[rows]
        start, end = np.arcsinh((low - centre) / unit), np.arcsinh((high - centre) / unit)
        return centre + unit * np.sinh(start + (end - start) * shares)

    def split(self, low: Floats, high: Floats, rows: Index) -> Floats:
        return self.density.snap(self._between(low, high, rows, np.array(0.5)))

    def _nodes(self, low: Floats, high: Floats, rows: Index) -> tuple[Floats, Floats]:
        """The rule's nodes, and the length that each stands for, up to a factor for each panel."""
        y = self._between(low, high, rows, NODES)
        y = np.clip(y, np.nextafter(low, np.inf), np.nextafter(high, -np.inf))
        centre, unit = self.centre[rows], self.unit[rows]
        span = np.arcsinh((high - centre) / unit) - np.arcsinh((low - centre) / unit)
        return y, span * np.hypot(y - centre, unit)

    def _evaluate(self, density: "Univariate", y: Floats, rows: Index) -> tuple[Floats, Floats]:
        flat = y.reshape(-1, y.shape[-1])
        pdf = np.exp(density.logpdf(flat))
        return pdf.reshape(y.shape), np.where(pdf > 0, self.f(flat, rows), 0.0).reshape(y.shape)

    def measure(self, low: Floats, high: Floats, rows: Index) -> Panels:
        density = self.density if rows is self.rows else self.density.take(rows)
        if density.step:
            return self._measure_cells(density, low, high, rows)
        y, lengths = self._nodes(low, high, rows)
        pdf, values = self._evaluate(density, y, rows)
        weights = pdf * lengths
        return _checked(weights, weights * values, values, density.mass(low, density.below(high)))

    def _measure_cells(
        self, density: "Univariate", low: Floats, high: Floats, rows: Index
    ) -> Panels:
        """Sums a few cells. Across many, integrates the line through the cells' terms."""
        step = density.step
        count = np.rint((high - low) / step)
        few = count <= len(CELLS)
        y, lengths = self._nodes(low + step / 2, high + step / 2, rows)
        before = density.snap(y - step / 2)
        onward = (y - before) / step
        cells = np.where(few, low + step * CELLS, np.concatenate([before, before + step]))
        pmf, values = self._evaluate(density, density.snap(cells), rows)

        weights = pmf * np.concatenate([(1 - onward) * lengths, onward * lengths]) / step
        pairs = (sum(np.split(part, 2)) for part in (weights, weights * values))
        many = _checked(*pairs, values, density.mass(low, high))
        exact = np.where(count >= CELLS, pmf * values, 0.0).sum(axis=0)
        return Panels(np.where(few, exact, many.integral), np.where(few, 0.0, many.error))

    def over(self, scores: Floats, rows: Index, scale: Floats) -> tuple[Floats, Floats]:
        density, marks = self.density, self.marks[:, rows]
        edges = self.body
        if scores is not INNER:
            edges = np.clip(density.take(rows).rough_quantile(scores), -LARGEST, LARGEST)
        if density.step:
            # A panel holds its upper edge but not its lower one, so all move down a cell.
            edges = density.snap(edges - density.step * (scores < 0))
            floors = density.snap(marks - density.step * (0.5 - 1e-3))
            marks = np.where(np.isfinite(marks), floors, marks)
        edges = cut(edges, marks[2:], marks[0], marks[1])
        return integrate(self.measure, edges, rows, scale=scale, split=self.split)


def _checked(weights: Floats, terms: Floats, values: Floats, mass: Floats) -> Panels:
    """Rescales each panel to its known mass. Mass that the nodes missed counts as error."""
    found = apply_rule(weights).integral
    integral, error = apply_rule(terms)
    error = error + np.abs(found - mass) * np.abs(values).max(axis=0)
    average = np.where(found > 0, integral / found, values[len(NODES) // 2])
    return Panels(np.where(mass > 0, average * mass, 0.0), np.where(mass > 0, error, 0.0))


def expect(
    density: "Univariate",
    f: Integrand,
    lower: Floats | float = -np.inf,
    upper: Floats | float = np.inf,
    breaks: Floats | tuple[float, ...] = (),
) -> Floats:
    """E[f(Y, rows); lower < Y <= upper], from the density on panels between its quantiles."""
    n = len(density)
    atoms = np.reshape(() if density.step else density.atoms, (-1, 1)) + np.zeros(n)
    marks = np.concatenate([per_row(lower, upper, breaks, n), atoms])
    axis = _Axis(density, f, marks)
    total = integrate_outward(axis.over, f(axis.body[[0, -1]], axis.rows))
    if len(atoms):
        masses = np.exp(density.logpdf(atoms)) * ((marks[0] < atoms) & (atoms <= marks[1]))
        total += np.where(masses > 0, masses * f(atoms, axis.rows), 0.0).sum(axis=0)
    return total


def entropy(density: "Univariate") -> Floats:
    # Measured from above the typical level, so that the tolerance does not depend on the units.
    level = density.logpdf(density.snap(density.rough_quantile(INNER[4:7]))).max(axis=0)
    level = np.where(np.isfinite(level), level, 0.0) + 1
    return expect(density, lambda y, rows: level[rows] - density.take(rows).logpdf(y)) - level


def crps(density: "Univariate", observed: Floats) -> Floats:
    """Twice the pinball loss of each value, at its own level: at a mass, the middle one."""

    def loss(y: Floats, rows: Index) -> Floats:
        own = density.take(rows)
        cdf, sf = own.tails(y)
        if (massive := density.has_mass(y)).any():
            half = np.where(massive, np.exp(own.logpdf(y)) / 2, 0.0)
            cdf, sf = cdf - half, sf + half
        miss = y - observed[rows]
        return 2 * miss * np.where(miss > 0, sf, -cdf)

    return np.where(np.isfinite(observed), expect(density, loss, breaks=observed[None]), np.inf)
