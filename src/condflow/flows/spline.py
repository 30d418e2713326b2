"""A monotone rational-quadratic spline for each target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from condflow.flows.base import Flow
from condflow.numerics.arrays import Array, namespace, positive, total
from condflow.numerics.primitives import pick, rank, running_sums, split
from condflow.persistence.registry import stored

MAX_LOG_SIZE = 4.0  # of a bin's width or height, before they are normalised
MAX_LOG_SLOPE = 6.0


class Parameters(NamedTuple):
    """Each has one entry for each knot, first."""

    inputs: Array
    outputs: Array
    slopes: Array


def _ends(params: Parameters, knots: Array, value: Array) -> Iterable[tuple[Array, Array]]:
    """Each table's entries at the two ends of the piece in which each value lies."""
    if len(knots) == 2:
        return params
    index = rank(value, knots[1:-1])
    before, after = ([table[side] for table in params] for side in (np.s_[:-1], np.s_[1:]))
    return zip(pick(index, *before), pick(index, *after), strict=True)


def _piece(params: Parameters, knots: Array, value: Array) -> tuple[Array, ...]:
    """The start, width, base, height and two end slopes of each value's bin."""
    (start, end), (base, top), (first_slope, last_slope) = _ends(params, knots, value)
    return start, end - start, base, top - base, first_slope, last_slope


@stored("Spline")
@dataclass(frozen=True)
class Spline(Flow):
    """A rational-quadratic spline with `bins` pieces on [-bound, bound], and the identity outside.

    In a bin of width w and height h that starts at (y0, z0), with slopes d0 and d1 at its ends,

        z = z0 + h (s t^2 + d0 t (1 - t)) / (s + (d0 + d1 - 2 s) t (1 - t)),

    where t = (y - y0) / w and s = h / w. From Durkan, Bekasov, Murray and Papamakarios (2019),
    "Neural Spline Flows", https://arxiv.org/abs/1906.04032.
    """

    bins: int = 8
    bound: float = 4.0
    elementwise = True

    def __post_init__(self) -> None:
        if self.bins < 2 or not self.bound > 0:
            raise ValueError(f"A spline needs at least 2 bins and a positive bound, got {self}.")

    @property
    def survives_rounding(self) -> bool:
        return float(np.float32(self.bound)) == self.bound  # or the outer knots would miss it

    def n_raw(self, d: int) -> int:
        return (3 * self.bins - 1) * d

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        widths, heights, slopes = split(
            raw.reshape(3 * self.bins - 1, d, *raw.shape[1:]), [self.bins, self.bins, self.bins - 1]
        )
        edge = xp.ones_like(slopes[:1])
        slopes = xp.concatenate([edge, positive(slopes, MAX_LOG_SLOPE), edge])
        return Parameters(self._knots(widths), self._knots(heights), slopes)

    def _knots(self, raw: Array) -> Array:
        running = running_sums(positive(raw, MAX_LOG_SIZE))
        return running / running[-1] * (2 * self.bound) - self.bound

    def piece(self, params: Parameters, z: Array) -> Parameters:
        return Parameters(*map(np.stack, _ends(params, params.outputs, z)))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.inputs)
        inside = xp.clip(y, -self.bound, self.bound)
        z, slope = forward_in_bin(_piece(params, params.inputs, inside), inside)
        return z + (y - inside), total(xp.log(slope))

    def inverse(self, params: Parameters, z: Array) -> Array:
        inside = namespace(z, params.inputs).clip(z, -self.bound, self.bound)
        return inverse_in_bin(_piece(params, params.outputs, inside), inside) + (z - inside)


def forward_in_bin(bins: tuple[Array, ...], y: Array) -> tuple[Array, Array]:
    """The image and the slope, given the start, width, base, height and end slopes of each bin."""
    start, width, base, height, first, last = bins
    # Rounding could carry a value past the last knot, where the slope may be negative.
    secant, t = height / width, namespace(y, start).minimum((y - start) / width, 1.0)
    rest = 1 - t
    cross = t * rest
    share = 1 / (secant + (first + last - 2 * secant) * cross)
    z = base + height * share * (secant * t * t + first * cross)
    return z, (secant * share) ** 2 * (last * t**2 + 2 * secant * cross + first * rest**2)


def inverse_in_bin(bins: tuple[Array, ...], z: Array) -> Array:
    start, width, base, height, first, last = bins
    xp = namespace(z, start)
    secant, risen = height / width, xp.clip((z - base) / height, 0.0, 1.0)
    # The odds of the place in the piece solve a quadratic whose discriminant is a sum of
    # squares. `left` is its root plus the tilt, in terms that do not cancel.
    to_rise = 1 - risen
    tilt, done = first * to_rise - last * risen, 2 * secant * risen
    size, cross = xp.abs(tilt), 2 * secant * to_rise * done
    left = cross / (size + xp.sqrt(tilt * tilt + cross)) + (size + tilt)
    return start + width * done / (done + left)
