"""A squeeze or a stretch around a point."""

from dataclasses import dataclass
from typing import NamedTuple

from condflow.flows.base import Flow, stagger
from condflow.numerics.arrays import Array, namespace, positive
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

MAX_LOG = 7.0  # of alpha and of 1 + beta, in either direction


class Parameters(NamedTuple):
    alpha: Array
    beta: Array
    gamma: Array


def _length(offset: Array) -> Array:
    xp = namespace(offset)
    if len(offset) == 1:
        return xp.abs(offset[0])
    return xp.sqrt((offset * offset).sum(axis=0) + 1e-30)  # keeps the gradient finite at zero


@stored("Radial")
@dataclass(frozen=True)
class Radial(Flow):
    """z = y + alpha beta (y - gamma) / (alpha + |y - gamma|), with alpha > 0 and beta > -1.

    From Rezende and Mohamed (2015), "Variational Inference with Normalizing Flows",
    https://arxiv.org/abs/1505.05770, in the parametrisation of Trippe and Turner (2018),
    "Conditional Density Estimation with Bayesian Normalising Flows",
    https://arxiv.org/abs/1802.04908.
    """

    survives_rounding = True

    def n_raw(self, d: int) -> int:
        return d + 2

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        alpha, beta, gamma = split(raw, [1, 1, d])
        alpha, beta = positive(alpha[0], MAX_LOG), positive(beta[0], MAX_LOG) - 1
        return Parameters(alpha, beta, gamma + stagger(position, d, raw))

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.gamma)
        offset = y - params.gamma
        nearness = params.alpha / (params.alpha + _length(offset))
        push = params.beta * nearness
        log_det = xp.log(1 + push * nearness)
        if len(y) > 1:
            log_det = log_det + (len(y) - 1) * xp.log(1 + push)
        return y + push * offset, log_det

    def inverse(self, params: Parameters, z: Array) -> Array:
        xp, alpha = namespace(z, params.gamma), params.alpha
        offset = z - params.gamma
        reach, inner = _length(offset), alpha * (1 + params.beta)
        # r = |y - gamma| solves r^2 + 2 half r = alpha reach. Cancellation only hurts a tiny r.
        half = 0.5 * (inner - reach)
        r = xp.sqrt(half * half + alpha * reach) - half
        return params.gamma + offset * ((alpha + r) / (inner + r))
