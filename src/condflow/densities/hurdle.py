"""A loss: zero unless there is a claim, and then a positive amount."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from condflow.densities.row_affine import RowAffine
from condflow.distribution.density import Rows, Univariate
from condflow.distribution.expectations import Breaks, Integrand, Limit
from condflow.numerics.arrays import Floats

LEAST = 1e-300  # of a chance or a uniform number


@dataclass(eq=False)
class Hurdle(Univariate):
    """Zero where the count of `claims` is, and otherwise one of the `amounts`."""

    claims: Univariate
    amounts: Univariate
    none: Floats  # the chance of no claim
    some: Floats
    atoms = (0.0,)

    @classmethod
    def of(cls, claims: Univariate, amounts: Univariate) -> Self:
        (none,), (some,) = claims.tails(np.zeros((1, 1)))
        return cls(claims, amounts, none, some)

    @classmethod
    def compound(cls, claims: Univariate, severity: Univariate) -> Self:
        """The amount is the severity times E[N | N > 0], so the mean is E[N] times its own."""
        unscaled = cls.of(claims, severity)
        scales = np.maximum(claims.mean() / unscaled.some.clip(min=LEAST), 1.0)
        return replace(unscaled, amounts=RowAffine(severity, 0 * scales, scales))

    @property
    def width(self) -> int:
        return self.amounts.width

    def __len__(self) -> int:
        return len(self.some)

    def take(self, rows: Rows) -> Self:
        parts = self.claims.take(rows), self.amounts.take(rows)
        return type(self)(*parts, self.none[rows], self.some[rows])

    def single_precision(self) -> Self:
        return replace(self, amounts=self.amounts.single_precision())

    def members(self) -> tuple[Floats, Self]:
        """Each member for the claims with each one for the amounts."""
        (first, claims), (second, amounts) = self.claims.members(), self.amounts.members()
        i, j, row = np.indices((len(first), len(second), len(self))).reshape(3, -1)
        pairs = (
            part.marginal(0).take(member * len(self) + row)
            for part, member in ((claims, i), (amounts, j))
        )
        return np.outer(first, second).ravel(), self.of(*pairs)

    def logpdf(self, y: Floats) -> Floats:
        amount = np.log(self.some) + self.amounts.logpdf(np.where(y > 0, y, 1.0))
        return np.where(
            y > 0, amount, np.where(y == 0, self.claims.logpdf(np.zeros((1, 1))), -np.inf)
        )

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        cdf, sf = self.amounts.tails(np.maximum(y, 0.0))
        cdf, sf = np.where(y < 0, 0.0, self.none + self.some * cdf), self.some * sf
        return cdf.clip(max=1.0), np.where(y < 0, 1.0, sf)

    def logcdf(self, y: Floats) -> Floats:
        cdf, sf = self.tails(y)
        return np.where(sf < 0.5, np.log1p(-sf), np.log(cdf))

    def logsf(self, y: Floats) -> Floats:
        return np.where(y < 0, 0.0, np.log(self.some) + self.amounts.logsf(np.maximum(y, 0.0)))

    def _amount_scores(self, z: Floats) -> Floats:
        """The normal scores among the amounts; -inf where the quantile is zero."""
        from_above = -ndtri_exp(np.minimum(log_ndtr(-z) - np.log(self.some), 0.0))
        return np.where(z > 0, from_above, ndtri(((ndtr(z) - self.none) / self.some).clip(0, 1)))

    def quantile(self, z: Floats) -> Floats:
        scores = self._amount_scores(z)
        values, at = np.zeros(scores.shape), np.nonzero(scores > -np.inf)
        if at[0].size:
            values[at] = self.amounts.take(at[1]).quantile(scores[at][None])[0]
        return values

    def draw(self, uniforms: Floats) -> Floats:
        """The first uniform number tells whether there is a claim, and then how large it is."""
        rest = np.array(np.broadcast_to(uniforms, (len(uniforms), len(self), uniforms.shape[2])))
        beyond = (1 - rest[..., 0]) / self.some
        rest[..., 0] = (1 - beyond).clip(LEAST, np.nextafter(1, 0))
        return np.where(beyond < 1, self.amounts.draw(rest), 0.0)

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.amounts.lacks_moment(order)

    def mean(self) -> Floats:
        return self.some * self.amounts.mean()

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        at_zero = f(np.zeros((1, len(self))), np.arange(len(self)))[0]
        counted = np.less(lower, 0) & np.greater_equal(upper, 0) & (self.none > 0)
        amounts = self.amounts.expect(f, lower, upper, breaks)
        return np.where(counted, self.none * at_zero, 0.0) + self.some * amounts
