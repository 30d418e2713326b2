"""Smooth, increasing maps of a target: away from its bounds, to a log-like scale, and by knots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.flows.spline import forward_in_bin, inverse_in_bin
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored


@stored("Bound")
@dataclass(frozen=True)
class Bound:
    """Stretches the values near a bound out over a half-line, and leaves those far from it alone.

    A distance d from the bound becomes log(expm1(d / width)), the inverse of the softplus. Closer
    than any training value, a hard bound goes on like -1 / d, so that the density falls to zero
    there. A guessed one goes on in a straight line, so that values beyond it stay possible.
    """

    at: float
    side: int  # -1 for a lower bound, 1 for an upper one
    width: float
    nearest: float  # the least distance in training, in widths
    hard: bool

    @property
    def _join(self) -> tuple[float, float]:
        """The stretched distance at `nearest`, and its slope."""
        rest = -np.expm1(-self.nearest)
        return self.nearest + np.log(rest), 1 / rest

    def _distance(self, y: Floats) -> Floats:
        distance = (self.at - y) * (self.side / self.width)
        return np.abs(np.maximum(distance, 0.0)) if self.hard else distance

    def __call__(self, y: Floats) -> Floats:
        distance, nearest = self._distance(y), self.nearest
        outer, inner = np.maximum(distance, nearest), np.minimum(distance, nearest)
        with np.errstate(divide="ignore", over="ignore"):
            closer = nearest * (1 - nearest / inner) if self.hard else inner - nearest
        stretched = outer + np.log(-np.expm1(-outer)) + self._join[1] * closer
        return self.at - self.side * self.width * stretched

    def inverse(self, warped: Floats) -> Floats:
        stretched, (join, slope) = (self.at - warped) * (self.side / self.width), self._join
        outer, closer = np.maximum(stretched, join), np.minimum(stretched - join, 0.0) / slope
        distance = np.maximum(outer, 0.0) + np.log1p(np.exp(-np.abs(outer)))
        distance = distance / (1 - closer / self.nearest) if self.hard else distance + closer
        return self.at - self.side * self.width * distance

    def log_slope(self, y: Floats) -> Floats:
        distance = self._distance(y)
        log_slope = -np.log(-np.expm1(-np.maximum(distance, self.nearest)))
        if not self.hard:
            return log_slope
        inner = np.where(distance > 0, np.minimum(distance, self.nearest), self.nearest)
        return log_slope + 2 * (np.log(self.nearest) - np.log(inner))


@stored("Warp")
@dataclass(frozen=True)
class Warp:
    """The `bounds` in turn, then asinh(t) for t = (y - centre) / width in [low, high].

    Beyond those ends it goes on in straight lines, which keep the latent tail index, and so the
    mean. With low = high = 0 there is no asinh.
    """

    centre: float
    width: float
    low: float = 0.0
    high: float = 0.0
    bounds: tuple[Bound, ...] = ()

    def stretched(self, y: Floats) -> Floats:
        for bound in self.bounds:
            y = bound(y)
        return y

    def standardised(self, y: Floats) -> Floats:
        return (self.stretched(y) - self.centre) / self.width

    def covering(self, y: Floats) -> Self:
        """With its asinh, if it has one, continued as far as these values."""
        if self.low == self.high:
            return self
        t = self.standardised(y)
        return replace(self, low=min(self.low, float(t.min())), high=max(self.high, float(t.max())))

    def with_bound(self, bound: Bound, ends: Floats) -> Self:
        """`ends` are the outermost values, which the bound moves."""
        return replace(self, bounds=(*self.bounds, bound)).covering(ends)

    def __call__(self, y: Floats) -> Floats:
        t = self.standardised(y)
        if self.low == self.high:
            return t
        inner = np.clip(t, self.low, self.high)
        return np.arcsinh(inner) + (t - inner) / np.hypot(1.0, inner)

    def inverse(self, warped: Floats) -> Floats:
        if self.low != self.high:
            inner = np.clip(warped, np.arcsinh(self.low), np.arcsinh(self.high))
            warped = np.sinh(inner) + (warped - inner) * np.cosh(inner)
        y = self.centre + self.width * warped
        for bound in reversed(self.bounds):
            y = bound.inverse(y)
        return y

    def log_slope(self, y: Floats) -> Floats:
        total = -np.log(self.width)
        for bound in self.bounds:
            y, total = bound(y), total + bound.log_slope(y)
        inner = np.clip((y - self.centre) / self.width, self.low, self.high)
        return total - np.log(np.hypot(1.0, inner))


@stored("MonotoneSpline")
@dataclass(frozen=True)
class MonotoneSpline:
    """The rational-quadratic spline through some knots, continued by straight lines."""

    inputs: Floats
    outputs: Floats
    slopes: Floats

    def _bins(self, knots: Floats, values: Floats) -> tuple[Floats, ...]:
        index = np.searchsorted(knots[1:-1], values)
        tables = (self.inputs, np.diff(self.inputs), self.outputs, np.diff(self.outputs))
        return tuple(table.take(index) for table in (*tables, self.slopes, self.slopes[1:]))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """The image, and the slope."""
        inside = np.clip(x, self.inputs[0], self.inputs[-1])
        image, slope = forward_in_bin(self._bins(self.inputs, inside), inside)
        return image + (x - inside) * slope, slope

    def inverse(self, image: Floats) -> Floats:
        inside = np.clip(image, self.outputs[0], self.outputs[-1])
        beyond = (image - inside) / np.where(image < inside, self.slopes[0], self.slopes[-1])
        return inverse_in_bin(self._bins(self.outputs, inside), inside) + beyond
