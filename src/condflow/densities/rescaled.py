"""A density in other units."""

import math

import numpy as np

from condflow.densities.mapped import Mapped
from condflow.distribution.density import Univariate
from condflow.distribution.expectations import Integrand
from condflow.numerics.arrays import Floats


class Rescaled(Mapped, Univariate):
    """shift + scale * U for a continuous U, which does the work at its own precision."""

    def __init__(self, latent: Univariate, shift: float, scale: float) -> None:
        self.latent, self.shift, self.scale = latent, shift, scale

    def _inward(self, y: Floats | float | tuple[float, ...]) -> Floats:
        return (np.asarray(y) - self.shift) / self.scale

    def _outward(self, u: Floats) -> Floats:
        return self.shift + self.scale * u

    def logpdf(self, y: Floats) -> Floats:
        return self.latent.logpdf(self._inward(y)) - math.log(self.scale)

    def logcdf(self, y: Floats) -> Floats:
        return self.latent.logcdf(self._inward(y))

    def logsf(self, y: Floats) -> Floats:
        return self.latent.logsf(self._inward(y))

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.latent.tails(self._inward(y))

    def quantile(self, z: Floats) -> Floats:
        return self._outward(self.latent.quantile(z))

    def rough_quantile(self, z: Floats) -> Floats:
        return self._outward(self.latent.rough_quantile(z))

    def draw(self, uniforms: Floats) -> Floats:
        return self._outward(self.latent.draw(uniforms))

    def expect(
        self,
        f: Integrand,
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
        breaks: Floats | tuple[float, ...] = (),
    ) -> Floats:
        marks = map(self._inward, (lower, upper, breaks))
        return self.latent.expect(lambda u, rows: f(self._outward(u), rows), *marks)

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.latent.lacks_moment(order)

    def mean(self) -> Floats:
        return self._outward(self.latent.mean())

    def mode(self) -> Floats:
        return self._outward(self.latent.mode())

    def central_moment(self, order: int) -> Floats:
        return np.power(self.scale, order) * self.latent.central_moment(order)

    def standard_moment(self, order: int) -> Floats:
        return self.latent.standard_moment(order)

    def entropy(self) -> Floats:
        return self.latent.entropy() + math.log(self.scale)

    def excess(self, threshold: Floats, side: int) -> Floats:
        return self.scale * self.latent.excess(self._inward(threshold), side)

    def crps(self, y: Floats) -> Floats:
        return self.scale * self.latent.crps(self._inward(y))
