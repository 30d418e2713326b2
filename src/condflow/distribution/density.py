"""What a density must supply, and everything that follows from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from condflow.distribution import expectations, regions
from condflow.distribution.expectations import Integrand
from condflow.numerics.arrays import Floats, logsumexp
from condflow.numerics.parallel import BLOCK, cached, slices
from condflow.numerics.quadrature import Index, sobol_points

Rows = Index | slice

N_POINTS = 2048  # Sobol points for each row of a joint density
JOINT_VALUES = 64  # what such a row counts for in a block of work; the points have their own
FAR = np.array([[1e30], [1e60]])  # where the tails have settled into their final shape
INDEX_MARGIN = 0.01  # more than a logarithmic factor adds to the slope out there


class Density(ABC):
    """One distribution for each of n rows. Values have shape (G, n), or (G, n, d) if joint.

    An argument's n may be 1, which serves all rows. It may be infinite, but is never NaN.
    Callers silence NumPy's floating-point warnings.
    """

    n_targets: int = 1

    @property
    def width(self) -> int:
        """How many members or components one value passes through: it sizes blocks of work."""
        return 8

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Self:
        """The density of the chosen rows, which may repeat."""

    @abstractmethod
    def logpdf(self, y: Floats) -> Floats:
        """Shape (G, n). Where a value has a mass of its own, the log of that mass."""

    @abstractmethod
    def draw(self, uniforms: Floats) -> Floats:
        """The values for uniform numbers (G, n, d + 1), the last of which picks a component."""

    @abstractmethod
    def marginal(self, target: int) -> "Univariate": ...

    def rounded(self) -> Self:
        """The same density to about six digits, if that is quicker: enough for quadrature."""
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


class Univariate(Density):
    """A density of one target. Subclasses override the derived methods that have closed forms."""

    step: float = 0.0  # if positive, all the mass lies on a grid of this spacing
    atoms: tuple[float, ...] = ()  # without a grid, the values that have a mass of their own

    @abstractmethod
    def logcdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def logsf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def quantile(self, z: Floats) -> Floats:
        """The quantile at level Phi(z): a normal score keeps both tails at full precision."""

    def rough_quantile(self, z: Floats) -> Floats:
        """Values that rise with z and lie near the quantiles, if those are cheaper."""
        return self.quantile(z)

    def draw(self, uniforms: Floats) -> Floats:
        return self.quantile(ndtri(uniforms[..., 0]))

    def marginal(self, target: int) -> "Univariate":
        return self

    def snap(self, y: Floats) -> Floats:
        """The value of the grid whose cell holds y."""
        return y

    def below(self, y: Floats) -> Floats:
        """A value at which the CDF is P(Y < y)."""
        if self.step:
            return np.where(self.has_mass(y), y - self.step / 2, y)
        return np.nextafter(y, -np.inf) if self.atoms else y

    def has_mass(self, y: Floats) -> np.ndarray:
        if self.step:
            return np.abs(self.snap(y) - y) < 1e-3 * self.step
        return np.isin(y, self.atoms)

    def pmf(self, y: Floats) -> Floats:
        if not (has_mass := self.has_mass(y)).any():
            return np.zeros((len(y), len(self)))
        return np.where(has_mass, np.exp(self.logpdf(y)), 0.0)

    def tails(self, y: Floats) -> tuple[Floats, Floats]:
        """P(Y <= y) and P(Y > y)."""
        return np.exp(self.logcdf(y)), np.exp(self.logsf(y))

    def mass(self, lower: Floats, upper: Floats) -> Floats:
        """P(lower < Y <= upper), from the side on which nothing cancels."""
        ends = np.concatenate(np.broadcast_arrays(lower, upper))
        cdf, sf = (both.reshape(2, -1, len(self)) for both in self.tails(ends))
        return np.maximum(np.where(cdf[1] < 0.5, cdf[1] - cdf[0], sf[0] - sf[1]), 0.0)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        """log P(lower <= Y <= upper), finite however far out the interval lies."""
        lower = self.below(lower)
        log_mass = np.log(self.mass(lower, upper))
        if (at := np.nonzero((log_mass < -600) & (lower < upper)))[0].size:
            ends = np.stack([np.broadcast_to(end, log_mass.shape)[at] for end in (lower, upper)])
            own = self.take(at[1])
            up_to, beyond = own.logcdf(ends), own.logsf(ends)
            near, far = np.where(up_to[1] < beyond[0], up_to[::-1], beyond)
            log_mass[at] = np.where(far < near, near + np.log(-np.expm1(far - near)), -np.inf)
        return log_mass

    def expect(
        self,
        f: Integrand,
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
        breaks: Floats | tuple[float, ...] = (),
    ) -> Floats:
        """E[f(Y, rows); lower < Y <= upper]. f may jump or bend at `breaks`, (B,) or (B, n)."""
        return expectations.expect(self, f, lower, upper, breaks)

    def lacks_moment(self, order: float) -> np.ndarray:
        """Whether the left and the right tail are too heavy for this moment: shape (2, n)."""
        return self._tail_indices < order + INDEX_MARGIN

    @cached
    def _tail_indices(self) -> Floats:
        near, far = np.stack([self.logcdf(-FAR), self.logsf(FAR)], axis=1)
        return (near - far) / np.log(FAR[1] / FAR[0])

    def _integrate_power(self, centre: Floats, order: int) -> Floats:
        return self.rounded().expect(lambda y, rows: power(y - centre[rows], order))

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
        return expectations.entropy(self.rounded())

    def mode(self) -> Floats:
        return regions.mode(self)

    def _paired(self, y: Floats) -> tuple[Self, Floats]:
        """One row for each value."""
        y = np.broadcast_to(y, (len(y), len(self)))
        return self if len(y) == 1 else self.take(np.tile(np.arange(len(self)), len(y))), y.ravel()

    def excess(self, threshold: Floats, side: int) -> Floats:
        """E[max(side * (Y - threshold), 0)], for a side of -1 or 1."""
        density, at = self._paired(threshold)
        limits = (at, np.inf) if side > 0 else (-np.inf, at)
        excess = density.rounded().expect(
            lambda y, rows: np.maximum(side * (y - at[rows]), 0.0), *limits
        )
        excess[density.lacks_moment(1)[int(side > 0)]] = np.inf
        return excess.reshape(len(threshold), -1)

    def crps(self, y: Floats) -> Floats:
        density, at = self._paired(y)
        score = expectations.crps(density.rounded(), at)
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
    def heights(self) -> Floats:
        """The log density at the points."""
        rounded, parts = self.rounded(), slices(N_POINTS, BLOCK // (len(self) * self.width))
        return np.concatenate([rounded.logpdf(self.points[part]) for part in parts])

    @staticmethod
    def _through(points: Floats) -> Univariate:
        from condflow.densities.tabulated import tabulate  # it is a flow, which builds on this file

        return tabulate(points)

    def marginal(self, target: int) -> Univariate:
        return self._through(self.points[..., target])

    def cov(self) -> Floats:
        """The points' correlations, with the marginals' own variances on the diagonal."""
        offsets = np.moveaxis(self.points - self.points.mean(axis=0), 0, -1)
        scatter = offsets @ offsets.mT
        variances = [self.marginal(j).central_moment(2) for j in range(self.n_targets)]
        spreads = np.diagonal(scatter, axis1=1, axis2=2)
        gain = np.sqrt(np.stack(variances, axis=-1) / np.where(spreads > 0, spreads, 1.0))
        return scatter * gain[:, :, None] * gain[:, None]

    def entropy(self) -> Floats:
        return -self.heights.mean(axis=0)

    def mode(self) -> Floats:
        return regions.joint_mode(self)


@dataclass(frozen=True)
class Marginals:
    """Those of all the targets, which share the cost of a joint density's points."""

    each: list[Univariate]

    @classmethod
    def of(cls, density: Density) -> "Marginals":
        return cls([density.marginal(j) for j in range(density.n_targets)])

    def marginal(self, target: int) -> Univariate:
        return self.each[target]

    @property
    def width(self) -> int:
        return self.each[0].width

    def __len__(self) -> int:
        return len(self.each[0])

    def take(self, rows: Rows) -> "Marginals":
        return Marginals([marginal.take(rows) for marginal in self.each])


def power(x: Floats, order: int) -> Floats:
    return x if order == 1 else x * power(x, order - 1)  # `**` is ten times slower


def log_average(log_values: Floats, log_weights: Floats) -> Floats:
    """The log of the weighted average over axis 1."""
    if log_values.shape[1] == 1:
        return log_values[:, 0]
    return logsumexp(log_values + log_weights, axis=1)
