"""Mixtures of an ensemble's members, or of Gaussians: each part maps y to a standard normal.

`MemberMixture.quantile` answers `ppf`, with the root finding in `numerics/quantile_search.py`.
"""

from abc import abstractmethod

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from condflow.distribution.density import Univariate
from condflow.numerics.arrays import Floats, Index, log_average, normal_logpdf
from condflow.numerics.parallel import cached
from condflow.numerics.primitives import normal_cdf
from condflow.numerics.quantile_search import approach, invert, polish

SAFE_EXPONENT = 60.0  # exp neither overflows nor underflows within this, even in float32


class MemberMixture(Univariate):
    """K components with `log_weights` of shape (K, n) or (K, 1). Their values are (G, K, n)."""

    log_weights: Floats

    @abstractmethod
    def _normal_scores(self, y: Floats) -> tuple[Floats, Floats]:
        """Each component's z, for which its CDF at y is Phi(z), and log dz/dy."""

    @abstractmethod
    def _quantiles(self, z: Floats) -> Floats:
        """Each component's quantile at level Phi(z)."""

    @property
    def width(self) -> int:
        return len(self.log_weights)

    @cached
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    def _average(self, values: Floats) -> Floats:
        return np.einsum("gkn,kn->gn", values, self.weights)

    def logpdf(self, y: Floats) -> Floats:
        z, log_slope = self._normal_scores(y)
        log_densities = normal_logpdf(z)
        log_densities += log_slope
        if self.width == 1:
            return log_densities[:, 0]
        direct = np.log(self._average(np.exp(log_densities)))
        if (safe := np.abs(direct) < SAFE_EXPONENT).all():
            return direct
        return np.where(safe, direct, log_average(log_densities, self.log_weights))

    def _log_tail(self, z: Floats) -> Floats:
        """The log of the average of Phi(z). Near 0, log1p of the complement keeps the digits."""
        near, other = log_average(log_ndtr(z), self.log_weights), self._average(ndtr(-z))
        return np.where(other < 0.5, np.log1p(-other), near)

    def logcdf(self, y: Floats) -> Floats:
        return self._log_tail(self._normal_scores(y)[0])

    def logsf(self, y: Floats) -> Floats:
        return self._log_tail(-self._normal_scores(y)[0])

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = self._normal_scores(y)[0]
        # Phi(z) is Phi(-|z|) for z < 0, and else 1 - Phi(-|z|): one evaluation gives both tails.
        small = self._average(np.copysign(normal_cdf(-np.abs(z)), z))
        left = np.signbit(z)
        cdf, sf = self._average(~left) - small, self._average(left) + small
        return np.where(sf < cdf, 1 - sf, cdf), np.where(sf < cdf, sf, 1 - cdf)

    def _residual(self, y: Floats, goal: Floats, rows: Index | None) -> tuple[Floats, Floats]:
        """The CDF minus the goal, and its slope, as normal scores: there it is nearly linear."""
        mixture = self if rows is None else self.take(rows)
        z, log_slope = mixture._normal_scores(y)
        side = np.copysign(1.0, -goal, dtype=z.dtype)
        score = side * ndtri(np.minimum(mixture._average(normal_cdf(side[:, None] * z)), 1.0))
        square = (score * score).astype(z.dtype)
        slope = mixture._average(np.exp(log_slope + 0.5 * (square[:, None] - z * z)))
        return score - goal, slope

    def _bracket(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The lowest and highest component's quantile, which enclose the mixture's; and a guess."""
        quantiles = self._quantiles(z)
        low, high, largest = quantiles.min(axis=1), quantiles.max(axis=1), np.finfo(float).max
        high = np.where(low < high, np.minimum(high, largest), high)
        low = np.where(low < high, np.maximum(low, -largest), low)
        return low, high, np.fmin(np.fmax(self._average(quantiles), low), high)

    def quantile(self, z: Floats) -> Floats:
        """Newton's method in single precision, which is twice as fast, then one step in double.

        The few values that are not yet exact get a full search in double precision.
        """
        if self.width == 1:
            return self._quantiles(z)[:, 0]
        single = self.single_precision()
        rough = approach(single._residual, z, *single._bracket(z))
        y, exact = polish(self._residual, z, rough)
        if not exact.all():
            at = np.nonzero(~exact)
            inexact, goal, guess = self.take(at[1]), np.broadcast_to(z, y.shape)[at][None], y[at]
            low, high, start = inexact._bracket(goal)
            start = np.where((low < guess) & (guess < high), guess, start)
            y[at] = invert(inexact._residual, goal, low, high, start)[0]
        return y
