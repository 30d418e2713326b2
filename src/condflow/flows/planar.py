"""A squeeze or a stretch around a hyperplane."""

from dataclasses import dataclass
from typing import NamedTuple

from condflow.flows.base import Flow, stagger
from condflow.numerics.arrays import Array, namespace
from condflow.numerics.primitives import split
from condflow.persistence.registry import stored

MARGIN = 1.001  # w.u stays above -1 / MARGIN
NEWTON_STEPS = 20  # enough for w.u from that bound up to 1e12


class Parameters(NamedTuple):
    u: Array
    w: Array
    b: Array
    wu: Array


@stored("Planar")
@dataclass(frozen=True)
class Planar(Flow):
    """z = y + u tanh(w.y + b), which is invertible because w.u > -1.

    From Rezende and Mohamed (2015), "Variational Inference with Normalizing Flows",
    https://arxiv.org/abs/1505.05770. The inverse has no closed form, and takes Newton steps.
    """

    def n_raw(self, d: int) -> int:
        return 2 * d + 1

    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Parameters:
        xp = namespace(raw)
        u, w, b = split(raw, [d, d, 1])
        # With u and w both zero, every gradient would be zero too.
        offset = stagger(position, d + 1, raw)
        w = w + xp.sign(offset[:d]) - offset[:d] / 2
        wu = (w * u).sum(axis=0)
        shrink = 1 / xp.sqrt(1 + (MARGIN * xp.minimum(wu, 0.0)) ** 2)
        return Parameters(u * shrink, w, b[0] + offset[d], wu * shrink)

    def forward(self, params: Parameters, y: Array) -> tuple[Array, Array]:
        xp = namespace(y, params.u)
        bend = xp.tanh((params.w * y).sum(axis=0) + params.b)
        return y + params.u * bend, xp.log1p(params.wu * (1 - bend * bend))

    def inverse(self, params: Parameters, z: Array) -> Array:
        xp, wu = namespace(z, params.u), params.wu
        image = (params.w * z).sum(axis=0) + params.b
        goal = xp.abs(image)
        # t + wu tanh(t) = goal is concave for wu > 0 and convex otherwise. From these starts
        # Newton's method approaches the root from one side and cannot overshoot.
        tangent, asymptote = goal / (1 + wu), goal - wu
        t = xp.where(wu > 0, xp.maximum(tangent, asymptote), xp.minimum(tangent, asymptote))
        for _ in range(NEWTON_STEPS):
            bend = xp.tanh(t)
            t = t - (t + wu * bend - goal) / (1 + wu * (1 - bend * bend))
        return z - params.u * xp.sign(image) * xp.tanh(t)
