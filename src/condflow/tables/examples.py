"""The rows that an estimator learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats
from condflow.tables.outcomes import Outcomes
from condflow.tables.target import TargetSpace


@dataclass(frozen=True)
class Examples:
    """Each target lies in [lower, upper] on the standard scale; equal ends mean a point."""

    columns: Floats  # (n, k), as `Schema.read` gives them
    lower: Floats  # (n, d), may be -inf
    upper: Floats  # (n, d), may be inf
    weights: Floats  # (n,), positive, with mean 1
    groups: NDArray[np.intp] | None
    kept: NDArray[np.bool_]  # which of the user's rows these are: those with any weight

    @classmethod
    def of(
        cls,
        columns: Floats,
        outcomes: Outcomes,
        space: TargetSpace,
        groups: NDArray[np.intp] | None = None,
    ) -> Self:
        kept = outcomes.weights > 0
        rows = slice(None) if kept.all() else kept
        lower, upper = space.encode(outcomes.y[rows], outcomes.y_upper[rows])
        weights = outcomes.weights[rows] / outcomes.weights[rows].mean()
        groups = None if groups is None else groups[rows]
        return cls(columns[rows], lower, upper, weights, groups, kept)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def points(self) -> Floats:
        """One value for each observation: its interval's middle, or just inside a wide one."""
        inset = np.minimum((self.upper - self.lower) / 2, 0.5)
        return np.clip(0.0, self.lower + inset, self.upper - inset)


class Stream(NamedTuple):
    """Further rows, too many to hold at once. Each call of `chunks` passes through them all."""

    chunks: Callable[[], Iterator[Examples]]
    n_rows: int
