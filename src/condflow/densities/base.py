"""What a density must supply. `Distribution` derives everything else."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats

Rows = NDArray[np.intp] | slice


class Density(ABC):
    """One distribution for each of n rows. Values have shape (..., n), or (..., n, d) if joint."""

    n_targets: int = 1

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Self:
        """The density of the chosen rows, which may repeat."""

    @abstractmethod
    def logpdf(self, y: Floats) -> Floats:
        """Shape (..., n)."""

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Shape (size, n), or (size, n, d) if joint."""


class Univariate(Density):
    """A density of one target. Subclasses override the derived methods that have closed forms."""

    @abstractmethod
    def logcdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def logsf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def quantile(self, z: Floats) -> Floats:
        """The quantile at level Phi(z): a normal score keeps both tails at full precision."""


class Joint(Density):
    """A density of several targets."""

    @abstractmethod
    def marginal(self, target: int) -> Univariate: ...
