"""The rows that an estimator learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats

MAX_INSET = 0.5  # on the standard scale


@dataclass(frozen=True)
class Examples:
    """Each target lies in [lower, upper] on the standard scale; equal ends mean a point."""

    columns: Floats  # (n, k), as `Schema.read` gives them
    lower: Floats  # (n, d), may be -inf
    upper: Floats  # (n, d), may be inf
    weights: Floats  # (n,), positive, with mean 1
    groups: NDArray[np.intp] | None
    kept: NDArray[np.bool_]  # which of the user's rows these are: those with any weight
    context: Floats | None = None  # (n, K): what an `OffsetHead` reads of each row
    proxies: Floats | None = None  # (n, d): with a context, what serves as the `points`

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def points(self) -> Floats:
        """One value for each observation: its interval's middle, or just inside a wide one."""
        if self.proxies is not None:
            return self.proxies
        inset = np.minimum((self.upper - self.lower) / 2, MAX_INSET)
        return np.clip(0.0, self.lower + inset, self.upper - inset)

    def dequantized(self) -> Self:
        """With several targets, a fixed random point of each cell in place of the cell."""
        if self.lower.shape[1] == 1:
            return self
        y = dequantize(self.lower, self.upper, np.random.default_rng(0))
        return replace(self, lower=y, upper=y)


def dequantize(lower: np.ndarray, upper: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random point of each cell. Several targets have no joint CDF to take differences of."""
    return lower + (upper - lower) * rng.random(lower.shape, dtype=lower.dtype)


class Stream(NamedTuple):
    """Further rows, too many to hold at once. Each call of `chunks` passes through them all."""

    chunks: Callable[[], Iterator[Examples]]
    n_rows: int
