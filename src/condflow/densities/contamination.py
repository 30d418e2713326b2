"""A density with a small chance of a remote value, which is the same in every row."""

from typing import Self

import numpy as np
from scipy.special import ndtri

from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Rows, Univariate
from condflow.distribution.expectations import Breaks, Integrand, Limit
from condflow.numerics.arrays import Floats, Index, normal_logpdf
from condflow.numerics.quantile_search import invert


class Contaminated(Univariate):
    """The mixture of `main` and Gaussians that have these shares, means and scales."""

    def __init__(self, main: Univariate, shares: Floats, means: Floats, scales: Floats) -> None:
        self.main, self.gaussians, self.share = main, (shares, means, scales), shares.sum()
        log_weights = np.log(shares / self.share)[:, None].repeat(len(main), axis=1)
        self.remote = gaussian_mixture(log_weights, means[:, None], scales[:, None]).marginal(0)

    @property
    def width(self) -> int:
        return self.main.width

    def __len__(self) -> int:
        return len(self.main)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.main.take(rows), *self.gaussians)

    def single_precision(self) -> Self:
        return type(self)(self.main.single_precision(), *self.gaussians)

    def members(self) -> tuple[Floats, Self]:
        weights, members = self.main.members()
        return weights, type(self)(members.marginal(0), *self.gaussians)

    def _mixed(self, main: Floats, remote: Floats) -> Floats:
        return (1 - self.share) * main + self.share * remote

    def _log_mixed(self, main: Floats, remote: Floats) -> Floats:
        return np.logaddexp(np.log1p(-self.share) + main, np.log(self.share) + remote)

    def logpdf(self, y: Floats) -> Floats:
        return self._log_mixed(self.main.logpdf(y), self.remote.logpdf(y))

    def logcdf(self, y: Floats) -> Floats:
        return np.minimum(self._log_mixed(self.main.logcdf(y), self.remote.logcdf(y)), 0.0)

    def logsf(self, y: Floats) -> Floats:
        return np.minimum(self._log_mixed(self.main.logsf(y), self.remote.logsf(y)), 0.0)

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        cdf, sf = map(self._mixed, self.main.tails(y), self.remote.tails(y))
        return np.where(sf < cdf, 1 - sf, cdf), np.where(sf < cdf, sf, 1 - cdf)

    def _residual(self, y: Floats, goal: Floats, rows: Index | None) -> tuple[Floats, Floats]:
        density = self if rows is None else self.take(rows)
        cdf, sf = density.tails(y)
        score = np.where(goal > 0, -ndtri(sf), ndtri(cdf))
        return score - goal, np.exp(density.logpdf(y) - normal_logpdf(score))

    def quantile(self, z: Floats) -> Floats:
        guess = self.main.quantile(z)
        low, high = np.sort([guess, self.remote.quantile(z)], axis=0)
        return invert(self._residual, np.broadcast_to(z, guess.shape), low, high, guess)

    def draw(self, uniforms: Floats) -> Floats:
        """The last uniform number picks the part, and what is left of it a component there."""
        last, rest = uniforms[..., -1], uniforms.copy()
        is_remote = last < self.share
        rest[..., -1] = np.where(
            is_remote, last / self.share, (last - self.share) / (1 - self.share)
        )
        return np.where(is_remote, self.remote.draw(rest), self.main.draw(rest))

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        return self._mixed(
            *(part.expect(f, lower, upper, breaks) for part in (self.main, self.remote))
        )

    def lacks_moment(self, order: float) -> np.ndarray:
        return self.main.lacks_moment(order)
