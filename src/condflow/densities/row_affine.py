"""A continuous density with its own shift and scale for each row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.distribution.density import Rows, Univariate
from condflow.distribution.expectations import Breaks, Integrand, Limit, limits_and_breaks
from condflow.numerics.arrays import Floats


@dataclass(eq=False)
class RowAffine(Univariate):
    """shifts + scales * U, where both have shape (n,)."""

    base: Univariate
    shifts: Floats
    scales: Floats

    @property
    def width(self) -> int:
        return self.base.width

    def __len__(self) -> int:
        return len(self.shifts)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.base.take(rows), self.shifts[rows], self.scales[rows])

    def single_precision(self) -> Self:
        return replace(self, base=self.base.single_precision())

    def members(self) -> tuple[Floats, Self]:
        weights, members = self.base.members()
        shifts, scales = np.tile([self.shifts, self.scales], len(weights))
        return weights, type(self)(members.marginal(0), shifts, scales)

    def _undone(self, y: Floats) -> Floats:
        return (y - self.shifts) / self.scales

    def _applied(self, u: Floats, rows: Rows = slice(None)) -> Floats:
        return self.shifts[rows] + self.scales[rows] * u

    def logpdf(self, y: Floats) -> Floats:
        return self.base.logpdf(self._undone(y)) - np.log(self.scales)

    def logcdf(self, y: Floats) -> Floats:
        return self.base.logcdf(self._undone(y))

    def logsf(self, y: Floats) -> Floats:
        return self.base.logsf(self._undone(y))

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.base.tails(self._undone(y))

    def quantile(self, z: Floats) -> Floats:
        return self._applied(self.base.quantile(z))

    def rough_quantile(self, z: Floats) -> Floats:
        return self._applied(self.base.rough_quantile(z))

    def draw(self, uniforms: Floats) -> Floats:
        return self._applied(self.base.draw(uniforms))

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.base.lacks_moment(order)

    def mean(self) -> Floats:
        return self._applied(self.base.mean())

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        cuts = self._undone(limits_and_breaks(lower, upper, breaks, len(self)))
        return self.base.expect(
            lambda u, rows: f(self._applied(u, rows), rows), cuts[0], cuts[1], cuts[2:]
        )
