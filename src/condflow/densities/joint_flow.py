"""The density of a chain of flows on several targets, averaged over an ensemble's members."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from condflow.densities.flow_members import FlowMembers
from condflow.densities.tabulated import spline_through_quantiles
from condflow.distribution.density import N_POINTS, Joint, Marginals, Univariate
from condflow.flows.chain import of_member
from condflow.numerics.arrays import Floats, categorical, log_average, normal_logpdf
from condflow.numerics.parallel import BLOCK, slices
from condflow.numerics.quadrature import sobol_points


class JointFlowDensity(FlowMembers, Joint):
    @property
    def width(self) -> int:
        return len(self.log_weights) * self.n_targets

    def logpdf(self, y: Floats) -> Floats:
        z, log_det = self._forward(np.moveaxis(y, -1, 0)[:, :, None])
        logpdf = log_average(normal_logpdf(z).sum(axis=0) + log_det, self.log_weights)
        return np.where(np.isinf(y).any(axis=-1), -np.inf, logpdf)

    def draw(self, uniforms: Floats) -> Floats:
        return np.moveaxis(self._draw(uniforms), 0, -1)

    def marginal(self, target: int) -> Univariate:
        """A flow's marginal has no closed form, so it is fitted to the Sobol points."""
        return spline_through_quantiles(self.points[..., target])

    def _member_inverse(self, member: int, z: Floats) -> Floats:
        """One member's values (G, n, d) of these normal scores (G, d), to about six digits."""
        alone = replace(self, constrained=of_member(member, self.constrained)).single_precision()
        values = np.empty((len(z), self.n, self.n_targets))
        for part in slices(len(z), BLOCK // self.n):
            y = alone._inverse(z[part].T[..., None, None])
            values[part] = np.moveaxis(y[:, :, 0], 0, -1)
        return values

    def draw_for_all(self, uniforms: Floats) -> Floats:
        chosen = categorical(np.exp(self.log_weights), uniforms[:, -1:])[:, 0]
        values = np.empty((len(uniforms), self.n, self.n_targets))
        for member in np.unique(chosen):
            picked = chosen == member
            values[picked] = self._member_inverse(member, ndtri(uniforms[picked, :-1]))
        return values

    def members(self) -> tuple[Floats, Marginals]:
        z, weights = ndtri(sobol_points(N_POINTS, self.n_targets)), np.exp(self.log_weights[:, 0])
        points = np.hstack([self._member_inverse(member, z) for member in range(len(weights))])
        return weights, Marginals([*map(spline_through_quantiles, np.moveaxis(points, -1, 0))])
