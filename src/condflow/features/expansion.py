"""Other views of the numeric columns, in which a small network sees fine structure sooner."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from condflow.data.folds import Indices
from condflow.features.encoding import pull_in
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

SAMPLE = 20_000
MAX_RAMPS = 16  # for one column
MAX_CONTRASTS = 24
WEAK, EMPTY = 0.3, 1e-10  # variances along a principal axis


@stored("Ramps")
@dataclass(frozen=True)
class Ramps:
    """Each rises from -1 to 1 between neighbouring quantiles of a column, so that the network
    can bend sharply anywhere along it."""

    source: Indices
    middle: Floats
    gain: Floats

    @classmethod
    def fit(cls, numbers: Floats, room: int) -> Self:
        ordered = np.sort(numbers[:: 1 + len(numbers) // SAMPLE], axis=0).astype(float)
        gaps = (np.diff(ordered, axis=0) > 0).sum(axis=0)
        wanted = np.where(gaps > 1, gaps, 0)
        each = max(n for n in range(MAX_RAMPS + 1) if np.minimum(wanted, n).sum() <= room)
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
        ramps = numbers.T[self.source].T
        ramps -= self.middle
        ramps *= self.gain
        return np.clip(ramps, -1.0, 1.0, out=ramps)


@stored("Contrasts")
@dataclass(frozen=True)
class Contrasts:
    """The small differences between strongly correlated columns, magnified to unit variance.

    A star's colours are such differences of its magnitudes.
    """

    centre: Floats
    axes: Floats  # (columns, contrasts)

    @classmethod
    def fit(cls, numbers: Floats) -> Self:
        sample = numbers[:: 1 + len(numbers) // SAMPLE].astype(float)
        centre = sample.mean(axis=0)
        if not 1 < sample.shape[1] < len(sample) / 10:  # too few rows to tell weak axes from chance
            return cls(centre, np.zeros((len(centre), 0)))
        variance, axes = np.linalg.eigh(np.cov(sample.T))
        weak = np.flatnonzero((variance < WEAK) & (variance > EMPTY))[-MAX_CONTRASTS:]
        return cls(centre, axes[:, weak] / np.sqrt(variance[weak]))

    def transform(self, numbers: Floats) -> Floats:
        return pull_in((self.axes.T @ (numbers - self.centre).T).T)
