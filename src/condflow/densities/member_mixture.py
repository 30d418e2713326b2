"""Weighted averages of components that each carry y to a standard normal."""

from abc import abstractmethod

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from condflow.distribution.density import Univariate, log_average
from condflow.numerics.arrays import Floats, normal_logpdf
from condflow.numerics.parallel import cached
from condflow.numerics.primitives import normal_cdf
from condflow.numerics.quadrature import Index
from condflow.numerics.roots import approach, invert, polish

SAFE_EXPONENT = 60.0  # far from where the exponential ends, even in single precision


class Blend(Univariate):
    """K components with `log_weights` of shape (K, n) or (K, 1). Their values are (G, K, n)."""

    log_weights: Floats

    @abstractmethod
    def _scores(self, y: Floats) -> tuple[Floats, Floats]:
        """Each component's normal score of y, and the log of its slope."""

    @abstractmethod
    def _quantiles(self, z: Floats) -> Floats:
        """Each component's own quantile."""

    @property
    def width(self) -> int:
        return len(self.log_weights)

    @cached
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    def _average(self, values: Floats) -> Floats:
        return np.einsum("gkn,kn->gn", values, self.weights)

    def logpdf(self, y: Floats) -> Floats:
        z, log_slope = self._scores(y)
        heights = normal_logpdf(z)
        heights += log_slope
        if self.width == 1:
            return heights[:, 0]
        quick = np.log(self._average(np.exp(heights)))
        if (safe := np.abs(quick) < SAFE_EXPONENT).all():
            return quick
        return np.where(safe, quick, log_average(heights, self.log_weights))

    def _log_tail(self, z: Floats) -> Floats:
        """The log of the average of Phi(z). Near 0, it comes from the other side."""
        near, other = log_average(log_ndtr(z), self.log_weights), self._average(ndtr(-z))
        return np.where(other < 0.5, np.log1p(-other), near)

    def logcdf(self, y: Floats) -> Floats:
        return self._log_tail(self._scores(y)[0])

    def logsf(self, y: Floats) -> Floats:
        return self._log_tail(-self._scores(y)[0])

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = self._scores(y)[0]
        # Each component gives its side 1 or 0, plus or minus its smaller tail.
        small = self._average(np.copysign(normal_cdf(-np.abs(z)), z))
        left = np.signbit(z)
        cdf, sf = self._average(~left) - small, self._average(left) + small
        return np.where(sf < cdf, 1 - sf, cdf), np.where(sf < cdf, sf, 1 - cdf)

    def _residual(self, y: Floats, goal: Floats, rows: Index | None) -> tuple[Floats, Floats]:
        """On the scale of normal scores, where the CDF is nearly a straight line."""
        own = self if rows is None else self.take(rows)
        z, log_slope = own._scores(y)
        side = np.copysign(1.0, -goal, dtype=z.dtype)
        score = side * ndtri(np.minimum(own._average(normal_cdf(side[:, None] * z)), 1.0))
        square = (score * score).astype(z.dtype)
        slope = own._average(np.exp(log_slope + 0.5 * (square[:, None] - z * z)))
        return score - goal, slope

    def _bracket(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Values below and above the quantile, and a first guess between them."""
        own = self._quantiles(z)
        low, high, largest = own.min(axis=1), own.max(axis=1), np.finfo(float).max
        high = np.where(low < high, np.minimum(high, largest), high)
        low = np.where(low < high, np.maximum(low, -largest), low)
        return low, high, np.fmin(np.fmax(self._average(own), low), high)

    def quantile(self, z: Floats) -> Floats:
        """Single precision is twice as quick, and mostly leaves just one step to take."""
        if self.width == 1:
            return self._quantiles(z)[:, 0]
        rounded = self.rounded()
        rough = approach(rounded._residual, z, *rounded._bracket(z))
        y, exact = polish(self._residual, z, rough)
        if not exact.all():
            at = np.nonzero(~exact)
            own, goal, guess = self.take(at[1]), np.broadcast_to(z, y.shape)[at][None], y[at]
            low, high, start = own._bracket(goal)
            start = np.where((low < guess) & (guess < high), guess, start)
            y[at] = invert(own._residual, goal, low, high, start)[0]
        return y


def choose(weights: Floats, uniforms: Floats) -> Index:
    """The component that each uniform number (G, n) picks, for weights (K, n) or (K, 1)."""
    size, n = weights.shape
    # Each row's cumulative weights are lifted above those before it, so that one search serves all.
    lifted = (np.minimum(np.cumsum(weights, axis=0), 1.0) + np.arange(n)).T.ravel()
    found = np.searchsorted(lifted, uniforms + np.arange(n))
    return np.clip(found - size * np.arange(n), 0, size - 1)
