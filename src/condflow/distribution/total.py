"""The distribution of a weighted sum of independent rows."""

from copy import copy
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, ndtr

from condflow.distribution.chunks import Chunks
from condflow.distribution.convolution import Knots, convolve
from condflow.distribution.density import Rows, Univariate
from condflow.distribution.discretization import Terms
from condflow.distribution.expectations import PANEL_VALUES
from condflow.distribution.pointwise import GRID_TOLERANCE
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.quantile_search import invert

STEEP = 50.0  # the slope of the log odds, where too few knots show one
TINY = 1e-300  # its inverse is finite
SEARCH_ERROR = 1e-7  # in steps: a quantile this little above a cell's edge is in that cell


class _Curve:
    """A continuous CDF through the knots, as log odds on an axis u that is logarithmic far out.

    A power-law tail is a straight line there, so straight lines extend the curve.
    """

    def __init__(self, knots: Knots, low: float, high: float) -> None:
        from scipy.interpolate import PchipInterpolator

        self.low, self.high, self.centre, self.scale = low, high, knots.centre, knots.scale
        u = self._warp(knots.values)[0]
        usable = np.isfinite(u) & np.isfinite(knots.log_odds)
        u, first = np.unique(u[usable], return_index=True)
        odds = knots.log_odds[usable][first]
        if not len(u):  # nearly all the mass is at one value
            u, odds = np.nan_to_num(self._warp(np.array([self.centre]))[0], neginf=0), np.zeros(1)
        if odds[0] == odds[-1]:
            u, odds = np.r_[u[0] - 1, u, u[-1] + 1], np.r_[odds[0] - STEEP, odds, odds[-1] + STEEP]
        self.u, self.odds, self.spline = u, odds, PchipInterpolator(u, odds)
        # Secants over at least one unit of log odds, which rounding cannot disturb.
        near = min(int(np.searchsorted(odds, odds[0] + 1)), len(u) - 1)
        far = max(int(np.searchsorted(odds, odds[-1] - 1)) - 1, 0)
        self.slopes = (odds[[near, far]] - odds[[0, -1]]) / (u[[near, far]] - u[[0, -1]])
        # Toward a bound, a slope below 1 would give an infinite density, and so a false mode.
        self.slopes = np.maximum(self.slopes, np.isfinite([low, high]))

    def _warp(self, x: Floats) -> tuple[Floats, Floats]:
        """u, which is infinite at a bound, and du/dx."""
        if np.isinf([self.low, self.high]).all():
            offset = x - self.centre
            return np.arcsinh(offset / self.scale), 1 / np.hypot(offset, self.scale)
        u, slope = np.zeros(x.shape), np.zeros(x.shape)
        for sign, bound in ((1, self.low), (-1, self.high)):
            if np.isfinite(bound):
                distance = np.maximum(sign * (x.clip(self.low, self.high) - bound), 0.0)
                u, slope = u + sign * np.log(distance), slope + 1 / np.maximum(distance, TINY)
        return u, slope

    def _unwarp(self, u: Floats) -> Floats:
        if np.isinf([self.low, self.high]).all():
            return self.centre + self.scale * np.sinh(u)
        if np.isfinite([self.low, self.high]).all():
            return self.low + (self.high - self.low) * expit(u)
        return self.low + np.exp(u) if np.isfinite(self.low) else self.high - np.exp(-u)

    def log_odds(self, x: Floats) -> tuple[Floats, Floats]:
        """The log odds of the CDF, and their derivative."""
        u, warp_slope = self._warp(x)
        inner = u.clip(self.u[0], self.u[-1])
        slope = np.where(u == inner, self.spline(inner, 1), np.where(u < inner, *self.slopes))
        return self.spline(inner) + slope * (u - inner), np.maximum(slope, 0.0) * warp_slope

    def inverse(self, log_odds: Floats) -> Floats:
        def residual(u: Floats, goal: Floats, _: Index | None) -> tuple[Floats, Floats]:
            return self.spline(u) - goal, self.spline(u, 1)

        goal = log_odds.clip(self.odds[0], self.odds[-1])
        after = np.searchsorted(self.odds, goal).clip(1, len(self.u) - 1)
        low, high = self.u[after - 1], self.u[after]
        u = invert(residual, goal, low, high, (low + high) / 2)
        return self._unwarp(u + (log_odds - goal) / np.where(log_odds < goal, *self.slopes))


class Total(Univariate):
    """The sum of weight times y over the rows of `chunks`, as n equal rows.

    It is `origin` with the probability `mass`, and otherwise follows a curve. On a grid, the
    curve gives the CDF midway between two values. Moments come from the rows' own.
    """

    width = 1

    @np.errstate(all="ignore")
    def __init__(self, chunks: Chunks, weights: Floats) -> None:
        terms = Terms.of(chunks, weights)
        self.chunks, self.weights, self.n = chunks, weights, 1
        self.origin, self.mass_at_origin = float(weights @ terms.centres), terms.atom
        self.step, self.atoms = terms.step, (self.origin,) if terms.atom else ()
        self.support = low, high = terms.support.sum(axis=1)  # less the origin, like the curve
        self.curve = _Curve(convolve(terms), low - self.step / 2, high + self.step / 2)
        self._moments: dict[int, Floats] = {}  # shared by all copies

    def __len__(self) -> int:
        return self.n

    def take(self, rows: Rows) -> Self:
        other = copy(self)
        other.n = len(np.empty(self.n)[rows])
        return other

    def snap(self, y: Floats) -> Floats:
        return self.origin + self.step * np.rint((y - self.origin) / self.step) if self.step else y

    def _log_tail(self, y: Floats, side: int) -> Floats:
        x = y - self.origin + np.zeros(self.n)
        if self.step:
            x = self.step * (np.floor(x / self.step + GRID_TOLERANCE) + 0.5)
        smooth = np.log1p(-self.mass_at_origin) + log_expit(-side * self.curve.log_odds(x)[0])
        atom = np.log(self.mass_at_origin * ((y < self.origin) == (side > 0)))
        return np.minimum(np.logaddexp(smooth, atom), 0.0)

    def logcdf(self, y: Floats) -> Floats:
        return self._log_tail(y, -1)

    def logsf(self, y: Floats) -> Floats:
        return self._log_tail(y, 1)

    def logpdf(self, y: Floats) -> Floats:
        if self.step:
            return np.where(self.has_mass(y), self.log_mass(y, y), -np.inf)
        odds, slope = self.curve.log_odds(y - self.origin + np.zeros(self.n))
        smooth = np.log(slope * (1 - self.mass_at_origin)) + log_expit(odds) + log_expit(-odds)
        smooth = np.where(np.isfinite(odds), smooth, -np.inf)
        return np.where(self.has_mass(y), np.log(self.mass_at_origin), smooth)

    def quantile(self, z: Floats) -> Floats:
        z = z + np.zeros(self.n)
        below, above = log_ndtr(z), log_ndtr(-z)
        if mass := self.mass_at_origin:
            # The curve's quantile if the atom lies above it, and if the atom lies below it.
            before = self.curve.inverse(below - np.log(np.maximum(ndtr(-z) - mass, 0.0)))
            after = self.curve.inverse(np.log(np.maximum(ndtr(z) - mass, 0.0)) - above)
            x = np.where(before < 0, before, np.maximum(after, 0.0))
        else:
            x = self.curve.inverse(below - above)
        if self.step:
            x = self.step * np.ceil(x / self.step - 0.5 - SEARCH_ERROR)
        return self.origin + x.clip(*self.support)

    def lacks_moment(self, order: float) -> np.ndarray:
        each = self.chunks.gather(lambda block: block.lacks_moment(order).T, values=2, shape=(2,))[
            0
        ]
        lacks = np.where(self.weights[:, None] > 0, each, each[:, ::-1]).any(axis=0)
        return np.repeat(lacks[:, None], self.n, axis=1)

    def _of_rows(self, order: int) -> Floats:
        """Each weighted row's mean, or its central moment of a higher order."""
        if order not in self._moments:
            each = self.chunks.gather(
                lambda block: block.mean() if order == 1 else block.central_moment(order),
                values=PANEL_VALUES,
            )
            self._moments[order] = each[0] * self.weights**order
        return self._moments[order]

    def mean(self) -> Floats:
        return np.full(self.n, self._of_rows(1).sum())

    def central_moment(self, order: int) -> Floats:
        """Cumulants add, and up to the third they are the central moments."""
        moment = self._of_rows(order).sum()
        if order == 4 and np.isfinite(moment):
            moment += 3 * (self._of_rows(2).sum() ** 2 - (self._of_rows(2) ** 2).sum())
        return np.full(self.n, moment)
