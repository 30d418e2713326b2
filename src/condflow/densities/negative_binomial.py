"""Mixtures of negative binomials: Poisson counts whose rate is itself uncertain."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from condflow.distribution.density import Rows, Univariate
from condflow.distribution.pointwise import GRID_TOLERANCE
from condflow.numerics.arrays import LOG_SQRT_2PI, Array, Floats, logsumexp, namespace

SERIES_FROM = 12.0
LARGEST = 2.0**53  # beyond this, floats skip whole numbers
SLACK = 1e-12  # a level this little above a step of the CDF counts as on it


def _stirling_error(x: Array) -> Array:
    """log Gamma(x), less Stirling's formula for it."""
    xp, gammaln = namespace(x), special.gammaln
    if xp is not np:
        from jax.scipy.special import gammaln
    small, inverse = xp.minimum(x, SERIES_FROM), 1 / xp.maximum(x, SERIES_FROM)
    direct = gammaln(small) - (small - 0.5) * xp.log(small) + small - LOG_SQRT_2PI
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return xp.where(x < SERIES_FROM, direct, series)


def _log_ratio(ratio: Array, excess: Array) -> Array:
    """log(ratio), given also ratio - 1 without cancellation."""
    xp = namespace(ratio)
    return xp.where(ratio < 0.5, xp.log(ratio), xp.log1p(xp.maximum(excess, -0.6)))


def log_pmf(count: Array, mean: Array, size: Array) -> Array:
    """The variance is mean + mean^2 / size.

    It is written in ratios, as differences of log gammas lose all digits in single precision.
    """
    xp = namespace(mean, size)
    y, total = xp.maximum(count, 1.0), size + mean
    gap = (y - mean) / total
    above_zero = (
        size * _log_ratio((size + y) / total, gap)
        + y * _log_ratio(mean / y * ((size + y) / total), -gap * size / y)
        - 0.5 * (xp.log1p(y / size) + xp.log(y))
        - LOG_SQRT_2PI
        + (_stirling_error(y + size) - _stirling_error(size) - _stirling_error(y))
    )
    return xp.where(count > 0, above_zero, -size * xp.log1p(mean / size))


@dataclass(eq=False)
class NegativeBinomialMixture(Univariate):
    """M members of K components each. All but `member_weights` have shape (M, K, n)."""

    member_weights: Floats
    shares: Floats
    means: Floats
    sizes: Floats
    step = 1.0

    @property
    def width(self) -> int:
        return len(self.shares) * self.shares.shape[1]

    def __len__(self) -> int:
        return self.means.shape[-1]

    def take(self, rows: Rows) -> Self:
        parts = (part[..., rows] for part in (self.shares, self.means, self.sizes))
        return type(self)(self.member_weights, *parts)

    def members(self) -> tuple[Floats, Self]:
        parts = (np.hstack(list(part))[None] for part in (self.shares, self.means, self.sizes))
        return self.member_weights, type(self)(np.ones(1), *parts)

    @property
    def _weights(self) -> Floats:
        return self.member_weights[:, None, None] * self.shares

    def _average(self, values: Floats) -> Floats:
        return (self._weights * values).sum(axis=(-3, -2))

    def snap(self, y: Floats) -> Floats:
        return np.rint(y) + 0.0

    def logpdf(self, y: Floats) -> Floats:
        possible = self.has_mass(y) & (y > -0.5)
        counts = np.where(possible, np.rint(y), 0.0)[:, None, None]
        each = np.log(self._weights) + log_pmf(counts, self.means, self.sizes)
        return np.where(possible, logsumexp(each.reshape(len(y), -1, len(self)), 1), -np.inf)

    def _tail(self, counts: Floats, upper: bool) -> Floats:
        """P(Y > count) or P(Y <= count), for whole counts from 0."""
        after, total = counts[:, None, None] + 1, self.sizes + self.means
        if upper:
            return self._average(special.betainc(after, self.sizes, self.means / total))
        return self._average(special.betainc(self.sizes, after, self.sizes / total))

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        counts = np.floor(y + GRID_TOLERANCE) + np.zeros(len(self))
        inside = counts.clip(0, LARGEST)
        sf = np.where(counts < 0, 1.0, np.where(np.isinf(y), 0.0, self._tail(inside, True)))
        cdf = 1 - sf
        if (at := np.nonzero((sf > 0.99) & (counts >= 0)))[0].size:  # where that loses digits
            cdf[at] = self.take(at[1])._tail(inside[at][None], False)[0]
            sf[at] = 1 - cdf[at]
        return cdf, sf

    def logcdf(self, y: Floats) -> Floats:
        cdf, sf = self.tails(y)
        return np.where(sf < 0.5, np.log1p(-sf), np.log(cdf))

    def logsf(self, y: Floats) -> Floats:
        cdf, sf = self.tails(y)
        # Where the tail underflows, its first term is nearly all of it.
        first = self.logpdf(np.floor(y + GRID_TOLERANCE) + 1) if (sf == 0).any() else 0.0
        return np.where(cdf < 0.5, np.log1p(-cdf), np.where(sf > 0, np.log(sf), first))

    def quantile(self, z: Floats) -> Floats:
        """Doubles a count until it reaches the level, and then bisects."""
        z = np.broadcast_to(z, (len(z), len(self)))
        scores, rows = z.ravel(), np.tile(np.arange(len(self)), len(z))
        low, high = np.full(z.size, -1.0), np.where(scores == -np.inf, 0.0, np.inf)
        probe, active = np.floor(self.mean())[rows], np.flatnonzero(np.isfinite(scores))
        while len(active):
            (cdf,), (sf,) = self.take(rows[active]).tails(probe[active][None])
            level = special.ndtr(-np.abs(scores[active]))
            met = np.where(
                scores[active] > 0, sf <= level * (1 + SLACK), cdf >= level * (1 - SLACK)
            )
            met |= probe[active] >= LARGEST
            high[active[met]], low[active[~met]] = probe[active[met]], probe[active[~met]]
            probe = np.where(np.isinf(high), 2 * low + 2, np.floor((low + high) / 2))
            active = active[(low[active] < probe[active]) & (probe[active] < high[active])]
        return high.reshape(z.shape)

    def lacks_moment(self, order: float) -> np.ndarray:
        return np.zeros((2, len(self)), dtype=bool)

    def mean(self) -> Floats:
        return self._average(self.means)

    def central_moment(self, order: int) -> Floats:
        if order != 2:
            return super().central_moment(order)
        within = self.means + self.means**2 / self.sizes
        return self._average(within + (self.means - self.mean()) ** 2)
