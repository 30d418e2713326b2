"""Power-law tails to Gaussian ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from condflow.flows.base import Flow
from condflow.numerics.arrays import Array, namespace, positive, total
from condflow.numerics.primitives import log1p_square, split
from condflow.persistence.registry import stored

TINY = 1e-9  # below this, log(1 + r^2) is r^2 to the last digit
START_LOG_INDEX, MAX_LOG_INDEX = 3.0, 12.0  # raw zeros give an index near 21: almost Gaussian


class Parameters(NamedTuple):
    left: Array  # the square root of each side's lambda
    right: Array


def _stretched(params: Parameters, value: Array) -> Array:
    """|value| times the parameter of the value's side."""
    return namespace(value, params.left).maximum(value * params.right, value * -params.left)


@stored("Tail")
@dataclass(frozen=True)
class Tail(Flow):
    """z = sign(y) sqrt(log(1 + lambda y^2) / lambda), with one lambda for each side.

    A standard normal z gives y the tail index 1 / lambda, and lambda -> 0 is the identity.
    The index stays above `min_index`; by default that keeps the mean finite.

    Hickling and Prangle (2025), "Flexible Tails for Normalizing Flows",
    https://arxiv.org/abs/2406.16971, also get heavy tails from a Gaussian base with one layer.
    The formula here is not theirs.
    """

    min_index: float = 1.05
    elementwise = survives_rounding = True

    def __post_init__(self) -> None:
        if not self.min_index > 0:
            raise ValueError(f"min_index must be positive, got {self.min_index!r}.")

    def n_raw(self, d: int) -> int:
        return 2 * d

    def for_base(self, deviation: float) -> Self:
        return replace(self, min_index=self.min_index * deviation**2)

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        index = self.min_index + positive(START_LOG_INDEX - raw, MAX_LOG_INDEX)
        return Parameters(*split(1 / xp.sqrt(index), [d, d]))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.left)
        r = xp.maximum(_stretched(params, y), TINY)
        growth = log1p_square(r)
        ratio = xp.sqrt(growth) / r
        return y * ratio, -total(growth + xp.log(ratio))

    def inverse(self, params: Parameters, z: Array) -> Array:
        xp, r = namespace(z, params.left), _stretched(params, z)
        # z sqrt(expm1(r^2)) / r, in a form that overflows only when the result does. Taking r^2
        # back out of the rounded exponential cancels that rounding, and is quicker than expm1.
        limits = xp.finfo(r.dtype)
        decay = xp.clip(xp.exp(-0.5 * r * r), limits.tiny / 64, 1 - limits.epsneg)
        return z * xp.sqrt((decay - 1) * (decay + 1) / (2 * xp.log(decay))) / decay
