"""Expansions of the numeric columns, in which a small network sees fine structure sooner."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from condflow.features.encoding import pull_in
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored

MAX_PIECES = 16  # for one column
MAX_COMPONENTS = 24
MIN_ROWS_PER_COLUMN = 10  # to tell minor components from chance
WEAK, EMPTY = 0.3, 1e-10  # variances along a principal axis


@stored("Ramps")
@dataclass(frozen=True)
class PiecewiseLinear:
    """Piecewise-linear encoding: each input rises from -1 to 1 between neighbouring quantiles of a
    column, so that the network can bend sharply anywhere along it."""

    source: Index
    middle: Floats
    gain: Floats

    @classmethod
    def fit(cls, numbers: Floats, room: int) -> Self:
        ordered = np.sort(numbers, axis=0).astype(float)
        gaps = (np.diff(ordered, axis=0) > 0).sum(axis=0)
        wanted = np.where(gaps > 1, gaps, 0)
        each = max(n for n in range(MAX_PIECES + 1) if np.minimum(wanted, n).sum() <= room)
        source: list[int] = []
        ends: list[tuple[float, float]] = []
        for column in np.flatnonzero(wanted) if each > 1 else ():
            values = ordered[:, column]
            if wanted[column] > each:
                values = values[np.linspace(0, len(values) - 1, each + 1).astype(int)]
            knots = np.unique(values)
            source += [int(column)] * (len(knots) - 1)
            ends += pairwise(knots)
        low, high = np.reshape(ends, (-1, 2)).T
        return cls(np.array(source, dtype=np.intp), (low + high) / 2, 2 / (high - low))

    def transform(self, numbers: Floats) -> Floats:
        pieces = numbers.T[self.source].T
        pieces -= self.middle
        pieces *= self.gain
        return np.clip(pieces, -1.0, 1.0, out=pieces)


@stored("Contrasts")
@dataclass(frozen=True)
class MinorComponents:
    """Whitened minor components: the small differences between strongly correlated columns.

    A star's colours are such differences of its magnitudes.
    """

    centre: Floats
    axes: Floats  # (columns, components)

    @classmethod
    def fit(cls, numbers: Floats) -> Self:
        sample = numbers.astype(float)
        centre = sample.mean(axis=0)
        if not 1 < sample.shape[1] < len(sample) / MIN_ROWS_PER_COLUMN:
            return cls(centre, np.zeros((len(centre), 0)))
        variance, axes = np.linalg.eigh(np.cov(sample.T))
        weak = np.flatnonzero((variance < WEAK) & (variance > EMPTY))[-MAX_COMPONENTS:]
        return cls(centre, axes[:, weak] / np.sqrt(variance[weak]))

    def transform(self, numbers: Floats) -> Floats:
        return pull_in((self.axes.T @ (numbers - self.centre).T).T)
