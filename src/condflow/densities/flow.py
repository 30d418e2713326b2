"""The density of a chain of flows, averaged over an ensemble's members."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from condflow.densities.flow_members import FlowMembers
from condflow.densities.joint_flow import JointFlowDensity
from condflow.densities.member_mixture import Blend
from condflow.distribution.density import Density
from condflow.distribution.expectations import (
    INNER,
    LARGEST,
    Integrand,
    cut,
    integrate_outward,
    per_row,
)
from condflow.flows import Affine, Chain, Radial, Spline, Tail, radial, spline
from condflow.flows.chain import by_row
from condflow.numerics.arrays import Array, Floats
from condflow.numerics.quadrature import NODES, Index, Panels, apply_rule, integrate

MEMBER_TOLERANCE = 6e-5  # between knots all is smooth, and the error estimates run high


def flow_density(
    chain: Chain, raw: Array, shared: Array, weights: Floats, widening: Floats | None = None
) -> Density:
    """The average of M members: raw is (P, M, n), shared (S, M, 1) and weights (M,).

    `widening` (M, 1) is the log standard deviation of each member's base.
    """
    d, n = chain.n_targets, raw.shape[-1]
    if widening is not None:
        widest = math.exp(max(widening.max(), 0.0))
        chain = Chain(tuple(flow.for_base(widest) for flow in chain.flows), d)
    used = slice(None) if (weights > 0).all() else weights > 0
    params = chain.constrain(raw[:, used], shared[:, used], exact=True)
    if widening is not None:
        fixed = np.repeat([0 * widening[used], widening[used]], d, axis=0)
        last = Chain((Affine(),), d).constrain(fixed, fixed[:0])
        params += by_row(lambda part: np.broadcast_to(part, (*part.shape[:-1], n)), last)
        chain = Chain((*chain.flows, Affine()), d)
    kind = FlowDensity if d == 1 else JointFlowDensity
    return kind(chain, params, np.log(weights[used])[:, None], n, raw.dtype == np.float32)


class FlowDensity(FlowMembers, Blend):
    """With one target the chain is increasing, so that each member's CDF is Phi(z)."""

    def _scores(self, y: Floats) -> tuple[Floats, Floats]:
        if (infinite := np.isinf(y)).any():
            z, log_slope = self._scores(np.where(infinite, 0.0, y))
            infinite, y = infinite[:, None], y[:, None].astype(z.dtype)
            return np.where(infinite, y, z), np.where(infinite, 0.0, log_slope)
        z, log_slope = self._forward(np.clip(y, -1e300, 1e300)[None, :, None])
        return z[0], log_slope

    def _quantiles(self, z: Floats) -> Floats:
        return self._inverse(z[None, :, None])[0]

    def rough_quantile(self, z: Floats) -> Floats:
        """The members' average, moving to the outermost member toward the tails."""
        own = self._quantiles(z)
        outermost = np.where(z > 0, own.max(axis=1), own.min(axis=1))
        share = np.abs(z) / INNER[-1]
        return np.where(share < 1, share * outermost + (1 - share) * self._average(own), outermost)

    @property
    def peaks_at_knots(self) -> bool:
        """Whether a member can have no narrow peak elsewhere."""
        return all(isinstance(flow, Affine | Tail | Spline | Radial) for flow in self.chain.flows)

    def knots(self) -> Floats:
        """The normal scores (B, n) at which one member's chain is not smooth."""
        knots: Floats = np.empty((1, 0, 1, self.n), self.dtype)
        for flow, own in zip(self.chain.flows, self.params, strict=True):
            if knots.size:
                knots = flow.forward(own, knots)[0]
            if isinstance(own, spline.Parameters):
                knots = np.concatenate([knots, own.outputs[None, :, 0, 0]], axis=1)
            elif isinstance(own, radial.Parameters):
                knots = np.concatenate([knots, own.gamma], axis=1)
        return knots[0, :, 0]

    def members(self) -> tuple[Floats, Self]:
        if self.width == 1:
            return np.ones(1), self
        stored = by_row(lambda part: part.reshape(*part.shape[:-2], 1, -1), self.stored)
        flat = replace(self, stored=stored, log_weights=np.zeros((1, 1)), n=self.width * self.n)
        return self.weights[:, 0], flat

    def draw(self, uniforms: Floats) -> Floats:
        return self._draw(uniforms)[0]

    def expect(
        self,
        f: Integrand,
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
        breaks: Floats | tuple[float, ...] = (),
    ) -> Floats:
        """Member by member along z, which needs neither roots nor densities."""
        weights, flat = self.members()
        # The members' errors partly cancel.
        tolerances = np.repeat(MEMBER_TOLERANCE / np.sqrt(np.maximum(weights, 0.1)), self.n)
        knots = flat.knots()
        marks = per_row(lower, upper, breaks, self.n)
        marks = self._scores(marks)[0].reshape(len(marks), -1)

        def values(y: Floats, columns: Index) -> Floats:
            y = np.clip(y, -LARGEST, LARGEST, out=y)
            return f(y.reshape(-1, len(columns)), columns % self.n).reshape(y.shape)

        def measure(low: Floats, high: Floats, columns: Index) -> Panels:
            length = high - low
            z = (low + length * NODES).astype(self.dtype, copy=False)
            # The panels take the place of the members.
            terms = values(flat.take(columns)._inverse(z[None], one_piece=True)[0], columns)
            panels = apply_rule(terms * np.exp(-0.5 * z * z))
            return Panels(*np.where(length > 0, length / math.sqrt(math.tau) * panels, 0.0))

        def over(scores: Floats, columns: Index, scale: Floats) -> tuple[Floats, Floats]:
            own = marks[:, columns]
            breaks = np.concatenate([own[2:], knots[:, columns]])
            if scores is INNER and len(knots):
                scores = INNER[[0, -1]]
            edges = cut(np.broadcast_to(scores, (len(scores), len(columns))), breaks, *own[:2])
            return integrate(measure, edges, columns, scale=scale, tolerance=tolerances[columns])

        ends = flat._quantiles(INNER[[0, -1]])[:, 0]
        each = integrate_outward(over, values(ends, np.arange(len(flat))))
        return weights @ each.reshape(len(weights), -1)
