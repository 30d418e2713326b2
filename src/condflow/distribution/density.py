"""The interfaces of all densities, with defaults for moments, scores and modes."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from condflow.distribution import expectations, regions
from condflow.distribution.expectations import Breaks, Integrand, Limit
from condflow.distribution.pointwise import BaseDensity, BaseUnivariate, Rows
from condflow.numerics.arrays import Floats, power
from condflow.numerics.parallel import BLOCK, cached, slices
from condflow.numerics.quadrature import sobol_points

N_POINTS = 2048  # Sobol points for each row of a joint density
JOINT_VALUES = 64  # evaluations per joint row, for sizing blocks; its points are split anyway
FAR = np.array([[1e30], [1e60]])  # two points far enough out to measure a power-law tail index
INDEX_MARGIN = 0.01  # covers the bias that a logarithmic factor gives that measurement


class Density(BaseDensity):
    """One distribution for each of n rows. Values have shape (G, n), or (G, n, d) if joint.

    An argument's n may be 1, which serves all rows. It may be infinite, but is never NaN.
    Callers silence NumPy's floating-point warnings.
    """

    n_targets: int = 1

    @abstractmethod
    def draw(self, uniforms: Floats) -> Floats:
        """The values for uniform numbers (G, n, d + 1), the last of which picks a component."""

    @abstractmethod
    def marginal(self, target: int) -> "Univariate": ...

    def single_precision(self) -> Self:
        """The same density to about six digits, if that is faster: enough for quadrature."""
        return self

    def members(self) -> tuple[Floats, "Density | Marginals"]:
        """The weights of the M models averaged here, and their M * n rows, member by member."""
        return np.ones(1), self

    def member_moments(self) -> tuple[Floats, Floats]:
        """The members' weights, and their means and variances in an array (n, 2, d, M)."""
        weights, members = self.members()
        each = [members.marginal(j) for j in range(self.n_targets)]
        moments = np.array([[u.mean(), u.central_moment(2)] for u in each])
        return weights, moments.reshape(len(each), 2, len(weights), -1).transpose(3, 1, 0, 2)


class Univariate(Density, BaseUnivariate):
    """A density of one target. Subclasses override the derived methods that have closed forms."""

    def draw(self, uniforms: Floats) -> Floats:
        return self.quantile(ndtri(uniforms[..., 0]))

    def marginal(self, target: int) -> "Univariate":
        return self

    def expect(
        self, f: Integrand, lower: Limit = -np.inf, upper: Limit = np.inf, breaks: Breaks = ()
    ) -> Floats:
        """E[f(Y, rows); lower < Y <= upper]. f may jump or bend at `breaks`, (B,) or (B, n)."""
        cuts = expectations.limits_and_breaks(lower, upper, breaks, len(self))
        return expectations.expect(self, f, cuts)

    def lacks_moment(self, order: float) -> np.ndarray:
        """Whether the left and the right tail are too heavy for this moment: shape (2, n)."""
        return self._tail_indices < order + INDEX_MARGIN

    @cached
    def _tail_indices(self) -> Floats:
        near, far = np.stack([self.logcdf(-FAR), self.logsf(FAR)], axis=1)
        return (near - far) / np.log(FAR[1] / FAR[0])

    def _integrate_power(self, centre: Floats, order: int) -> Floats:
        return self.single_precision().expect(lambda y, rows: power(y - centre[rows], order))

    def _moment(self, centre: Floats, order: int) -> Floats:
        left, right = self.lacks_moment(order)
        moment = self._integrate_power(centre, order)
        return moment + np.where(right, np.inf, 0) + np.where(left, (-1) ** order * np.inf, 0)

    def mean(self) -> Floats:
        return self._mean

    @cached
    def _mean(self) -> Floats:
        centre = self.rough_quantile(np.zeros((1, 1)))[0]
        return centre + self._moment(centre, 1)

    def central_moment(self, order: int) -> Floats:
        mean = self.mean()
        return self._moment(np.where(np.isfinite(mean), mean, 0.0), order)

    def standard_moment(self, order: int) -> Floats:
        return self.central_moment(order) / self.central_moment(2) ** (order / 2)

    def entropy(self) -> Floats:
        return expectations.entropy(self.single_precision())

    def mode(self) -> Floats:
        return regions.mode(self)

    def _paired(self, y: Floats) -> tuple[Self, Floats]:
        """The density with its rows repeated, one for each of the G n values, and y flattened."""
        y = np.broadcast_to(y, (len(y), len(self)))
        return self if len(y) == 1 else self.take(np.tile(np.arange(len(self)), len(y))), y.ravel()

    def excess(self, threshold: Floats, side: int) -> Floats:
        """E[max(side * (Y - threshold), 0)], for a side of -1 or 1."""
        density, at = self._paired(threshold)
        limits = (at, np.inf) if side > 0 else (-np.inf, at)
        excess = density.single_precision().expect(
            lambda y, rows: np.maximum(side * (y - at[rows]), 0.0), *limits
        )
        excess[density.lacks_moment(1)[int(side > 0)]] = np.inf
        return excess.reshape(len(threshold), -1)

    def crps(self, y: Floats) -> Floats:
        density, at = self._paired(y)
        score = expectations.crps(density.single_precision(), at)
        score[density.lacks_moment(0.5).any(axis=0)] = np.inf
        return score.reshape(len(y), -1)


class Joint(Density):
    """A density of several targets. What has no closed form comes from fixed Sobol points."""

    @cached
    def points(self) -> Floats:
        """Equally likely values, of shape (N_POINTS, n, d)."""
        return self.draw_for_all(sobol_points(N_POINTS, self.n_targets + 1))

    def draw_for_all(self, uniforms: Floats) -> Floats:
        """`draw`, to about six digits, for uniform numbers (G, d + 1) that serve every row."""
        parts = slices(len(uniforms), BLOCK // (len(self) * self.n_targets))
        return np.concatenate([self.draw(uniforms[part, None]) for part in parts])

    @cached
    def log_densities(self) -> Floats:
        """The log density at the points."""
        single = self.single_precision()
        parts = slices(N_POINTS, BLOCK // (len(self) * self.width))
        return np.concatenate([single.logpdf(self.points[part]) for part in parts])

    def cov(self) -> Floats:
        """The points' correlations, with the marginals' own variances on the diagonal."""
        offsets = np.moveaxis(self.points - self.points.mean(axis=0), 0, -1)
        scatter = offsets @ offsets.mT
        variances = [self.marginal(j).central_moment(2) for j in range(self.n_targets)]
        spreads = np.diagonal(scatter, axis1=1, axis2=2)
        gain = np.sqrt(np.stack(variances, axis=-1) / np.where(spreads > 0, spreads, 1.0))
        return scatter * gain[:, :, None] * gain[:, None]

    def entropy(self) -> Floats:
        return -self.log_densities.mean(axis=0)

    def mode(self) -> Floats:
        return regions.joint_mode(self, self.points, self.log_densities)


@dataclass(frozen=True)
class Marginals:
    """The marginals of all targets, built together so that the Sobol points are drawn once."""

    each: list[Univariate]

    def marginal(self, target: int) -> Univariate:
        return self.each[target]

    @property
    def width(self) -> int:
        return self.each[0].width

    def __len__(self) -> int:
        return len(self.each[0])

    def take(self, rows: Rows) -> "Marginals":
        return Marginals([marginal.take(rows) for marginal in self.each])
