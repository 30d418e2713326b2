"""The density of a chain of flows on one target, as a mixture of an ensemble's members."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from condflow.densities.flow_members import FlowMembers
from condflow.densities.member_mixture import MemberMixture
from condflow.distribution import expectations
from condflow.distribution.expectations import INNER, LARGEST, Breaks, Integrand, Limit
from condflow.distribution.regions import HUGE
from condflow.flows import Affine, Radial, Spline, Tail, radial, spline
from condflow.flows.chain import by_row
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.quadrature import NODES, Panels, apply_rule, integrate

MEMBER_TOLERANCE = 6e-5  # looser than usual: between knots, errors are overestimated
MIN_WEIGHT = 0.1  # lighter members get no looser a tolerance than one of this weight


class FlowDensity(FlowMembers, MemberMixture):
    """With one target the chain is increasing, so that each member's CDF is Phi(z)."""

    def _normal_scores(self, y: Floats) -> tuple[Floats, Floats]:
        if (infinite := np.isinf(y)).any():
            z, log_slope = self._normal_scores(np.where(infinite, 0.0, y))
            infinite, y = infinite[:, None], y[:, None].astype(z.dtype)
            return np.where(infinite, y, z), np.where(infinite, 0.0, log_slope)
        z, log_slope = self._forward(np.clip(y, -HUGE, HUGE)[None, :, None])
        return z[0], log_slope

    def _quantiles(self, z: Floats) -> Floats:
        return self._inverse(z[None, :, None])[0]

    def rough_quantile(self, z: Floats) -> Floats:
        """The members' average, moving to the outermost member toward the tails."""
        quantiles = self._quantiles(z)
        outermost = np.where(z > 0, quantiles.max(axis=1), quantiles.min(axis=1))
        share = np.abs(z) / INNER[-1]
        between = share * outermost + (1 - share) * self._average(quantiles)
        return np.where(share < 1, between, outermost)

    @property
    def peaks_at_knots(self) -> bool:
        """Whether every narrow peak of a member lies at one of its `knots`."""
        return all(isinstance(flow, Affine | Tail | Spline | Radial) for flow in self.chain.flows)

    def knots(self) -> Floats:
        """The normal scores (B, n) at which one member's chain is not smooth."""
        knots: Floats = np.empty((1, 0, 1, self.n), self.dtype)
        for flow, params in zip(self.chain.flows, self.params, strict=True):
            if knots.size:
                knots = flow.forward(params, knots)[0]
            if isinstance(params, spline.Parameters):
                knots = np.concatenate([knots, params.outputs[None, :, 0, 0]], axis=1)
            elif isinstance(params, radial.Parameters):
                knots = np.concatenate([knots, params.gamma], axis=1)
        return knots[0, :, 0]

    def members(self) -> tuple[Floats, Self]:
        if self.width == 1:
            return np.ones(1), self
        n = self.width * self.n
        merged = by_row(lambda part: part.reshape(*part.shape[:-2], 1, -1), self.constrained)
        flat = replace(self, constrained=merged, log_weights=np.zeros((1, 1)), n=n)
        return self.weights[:, 0], flat

    def draw(self, uniforms: Floats) -> Floats:
        return self._draw(uniforms)[0]

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        """Integrates f(inverse(z)) phi(z) over z for each member, so no root finding is needed."""
        weights, flat = self.members()
        # The members' errors partly cancel, so light members may be less exact.
        tolerances = np.repeat(MEMBER_TOLERANCE / np.sqrt(np.maximum(weights, MIN_WEIGHT)), self.n)
        knots = flat.knots()
        cuts = expectations.limits_and_breaks(lower, upper, breaks, self.n)
        cuts = self._normal_scores(cuts)[0].reshape(len(cuts), -1)

        def values(y: Floats, columns: Index) -> Floats:
            y = np.clip(y, -LARGEST, LARGEST, out=y)
            return f(y.reshape(-1, len(columns)), columns % self.n).reshape(y.shape)

        def measure(low: Floats, high: Floats, columns: Index) -> Panels:
            length = high - low
            z = (low + length * NODES).astype(self.dtype, copy=False)
            # `flat` has one member, so the chain's member axis is free to hold the panels.
            terms = values(flat.take(columns)._inverse(z[None], one_piece=True)[0], columns)
            panels = apply_rule(terms * np.exp(-0.5 * z * z))
            return Panels(*np.where(length > 0, length / math.sqrt(math.tau) * panels, 0.0))

        def over(scores: Floats, columns: Index, scale: Floats) -> tuple[Floats, Floats]:
            limits = cuts[:2, columns]
            breaks = np.concatenate([cuts[2:, columns], knots[:, columns]])
            if scores is INNER and len(knots):
                scores = INNER[[0, -1]]
            edges = np.broadcast_to(scores, (len(scores), len(columns)))
            edges = expectations.cut(edges, breaks, *limits)
            return integrate(measure, edges, columns, scale=scale, tolerance=tolerances[columns])

        ends = flat._quantiles(INNER[[0, -1]])[:, 0]
        each = expectations.integrate_outward(over, values(ends, np.arange(len(flat))))
        return weights @ each.reshape(len(weights), -1)
