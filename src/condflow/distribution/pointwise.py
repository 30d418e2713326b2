"""What a density answers at given points: log density, CDF, quantiles and interval masses.

Quadrature (`expectations.py`) and level sets (`regions.py`) need only this much. The full
interfaces in `density.py` build on those two.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from condflow.numerics.arrays import Floats, Index

Rows = Index | slice

GRID_TOLERANCE = 1e-3  # in steps: a value this close to a grid point counts as on it
LOG_UNDERFLOW = -600  # a log mass below this is near underflow, and is redone in log space


class BaseDensity(ABC):
    """A log density for each of n rows. `Density` describes the shapes."""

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


class BaseUnivariate(BaseDensity):
    """With one target there is also a CDF, and values may have a mass."""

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

    def snap(self, y: Floats) -> Floats:
        """The value of the grid whose cell holds y."""
        return y

    def below(self, y: Floats) -> Floats:
        """A value at which the CDF is P(Y < y)."""
        if self.step:
            return np.where(self.has_mass(y), y - self.step / 2, y)
        return np.nextafter(y, -np.inf) if self.atoms else y

    def atoms_by_row(self) -> Floats:
        return np.reshape(self.atoms, (-1, 1)) + np.zeros(len(self))

    def has_mass(self, y: Floats) -> np.ndarray:
        if self.step:
            return np.abs(self.snap(y) - y) < GRID_TOLERANCE * self.step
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
        if (at := np.nonzero((log_mass < LOG_UNDERFLOW) & (lower < upper)))[0].size:
            ends = np.stack([np.broadcast_to(end, log_mass.shape)[at] for end in (lower, upper)])
            remote = self.take(at[1])
            up_to, beyond = remote.logcdf(ends), remote.logsf(ends)
            near, far = np.where(up_to[1] < beyond[0], up_to[::-1], beyond)
            log_mass[at] = np.where(far < near, near + np.log(-np.expm1(far - near)), -np.inf)
        return log_mass
