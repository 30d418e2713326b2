"""Power-law tails to Gaussian ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from condflow.flows.base import Flow
from condflow.numerics.arrays import Array, by_sign, namespace, positive, split
from condflow.records import record

TINY, HUGE = 1e-9, 1e9  # beyond these, log(1 + r^2) is r^2 or 2 log r to the last digit


class Parameters(NamedTuple):
    left: Array  # the square root of each side's lambda
    right: Array


@record
@dataclass(frozen=True)
class Tail(Flow):
    """z = sign(y) sqrt(log(1 + lambda y^2) / lambda), with one lambda for each side.

    A standard normal z gives y the tail index 1 / lambda, and lambda -> 0 is the identity.
    The index stays above `min_index`; by default that keeps the mean finite.
    """

    min_index: float = 1.05
    elementwise = True

    def __post_init__(self) -> None:
        if not self.min_index > 0:
            raise ValueError(f"min_index must be positive, got {self.min_index!r}.")

    def n_raw(self, d: int) -> int:
        return 2 * d

    def for_base(self, deviation: float) -> Self:
        return replace(self, min_index=self.min_index * deviation**2)

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        index = self.min_index + positive(3.0 - raw, 12.0)
        return Parameters(*split(1 / xp.sqrt(index), [d, d]))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.left)
        r = xp.maximum(y * by_sign(y, -params.left, params.right), TINY)
        bounded = xp.minimum(r, HUGE)
        growth = xp.log1p(bounded * bounded) + 2 * xp.log(xp.maximum(r / HUGE, 1.0))
        ratio = xp.sqrt(growth) / r
        return y * ratio, -(growth + xp.log(ratio)).sum(axis=0)

    def inverse(self, params: Parameters, z: Array) -> Array:
        xp = namespace(z, params.left)
        root = by_sign(z, -params.left, params.right)
        growth = (z * root) ** 2
        # sqrt(expm1(growth)), in a form that overflows only when the result does.
        return xp.exp(0.5 * growth) * xp.sqrt(-xp.expm1(-growth)) / root
