"""The density of a chain of flows on several targets, averaged over an ensemble's members."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from condflow.densities.flow_members import FlowMembers
from condflow.densities.member_mixture import choose
from condflow.distribution.density import N_POINTS, Joint, Marginals, log_average
from condflow.flows.chain import of_member
from condflow.numerics.arrays import Floats, normal_logpdf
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

    def _carried(self, member: int, z: Floats) -> Floats:
        """One member's values (G, n, d) of these normal scores (G, d), to about six digits."""
        alone = replace(self, stored=of_member(member, self.stored)).rounded()
        values = np.empty((len(z), self.n, self.n_targets))
        for part in slices(len(z), BLOCK // self.n):
            y = alone._inverse(z[part].T[..., None, None])
            values[part] = np.moveaxis(y[:, :, 0], 0, -1)
        return values

    def draw_for_all(self, uniforms: Floats) -> Floats:
        chosen = choose(np.exp(self.log_weights), uniforms[:, -1:])[:, 0]
        values = np.empty((len(uniforms), self.n, self.n_targets))
        for member in np.unique(chosen):
            own = chosen == member
            values[own] = self._carried(member, ndtri(uniforms[own, :-1]))
        return values

    def members(self) -> tuple[Floats, Marginals]:
        z, weights = ndtri(sobol_points(N_POINTS, self.n_targets)), np.exp(self.log_weights[:, 0])
        points = np.concatenate(
            [self._carried(member, z) for member in range(len(weights))], axis=1
        )
        return weights, Marginals([self._through(own) for own in np.moveaxis(points, -1, 0)])
