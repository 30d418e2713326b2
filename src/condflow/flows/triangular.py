"""Linear correlation between targets."""

from dataclasses import dataclass
from typing import NamedTuple

from condflow.flows.base import Flow
from condflow.numerics.arrays import Array, namespace, solve_unit_lower, strictly_lower
from condflow.persistence.registry import stored


class Parameters(NamedTuple):
    lower: Array  # (d, d, ...)


@stored("Triangular")
@dataclass(frozen=True)
class Triangular(Flow):
    """z = y + L y, with L strictly lower triangular. For one target it is the identity.

    With an `Affine` flow it gives a Gaussian any covariance, as a Cholesky factor does. See the
    linear flows in Papamakarios et al. (2021), "Normalizing Flows for Probabilistic Modeling and
    Inference", https://arxiv.org/abs/1912.02762.
    """

    def n_raw(self, d: int) -> int:
        return d * (d - 1) // 2

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        return Parameters(strictly_lower(raw, d))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        z = y + (params.lower * y).sum(axis=1)
        return z, namespace(z).zeros_like(z[0])

    def inverse(self, params: Parameters, z: Array) -> Array:
        return solve_unit_lower(params.lower, z)
