"""How unlike the training rows a row is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.data.subsampling import subsample
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

REFERENCE_ROWS = 2000
MARGIN = 0.1  # of a column's range, by which an ordinary row may lie outside it
RARE = 0.02  # missing values and new levels are unfamiliar if fewer rows than this share had them


@stored("Novelty")
@dataclass(frozen=True)
class Novelty:
    """The share of the training rows, each held out, that lay nearer to the others than a row does.

    The distance is to the nearest row, as the Gaussian process measures it. A model without one
    takes the distance to the centre. A single column can also make a row unfamiliar.
    """

    encoder: Encoder
    reference: Floats  # held-out rows' distances, ascending
    limits: Floats  # (2, columns), of ordinary values
    of_missing: Floats  # the novelty of a missing value, for each column

    @classmethod
    def fit(cls, encoder: Encoder, columns: Floats, distances: Floats | None = None) -> Self:
        rows = subsample(len(columns), REFERENCE_ROWS)
        distances = _from_centre(encoder, columns[rows]) if distances is None else distances[rows]
        low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
        limits = np.stack([low - MARGIN * (high - low), high + MARGIN * (high - low)])
        for j in encoder.categories:
            # The share of levels that occur once is about the chance of a new one (Good, 1953).
            once = (np.unique(columns[:, j], return_counts=True)[1] == 1).sum()
            limits[:, j] = (0.0 if once < RARE * len(columns) else -np.inf), np.inf
        missing = np.isnan(columns).mean(axis=0)
        return cls(encoder, np.sort(distances), limits, np.where(missing < RARE, 1 - missing, 0.0))

    def of(self, columns: Floats, learners: BaseLearners | None) -> tuple[Floats, Floats]:
        """Each row's novelty, and that of each of its values on its own."""
        distances = (
            learners.log_distances(self.encoder, columns)
            if learners
            else _from_centre(self.encoder, columns)
        )
        ranks = sum(np.searchsorted(self.reference, distances, side) for side in ("left", "right"))
        outside = (columns < self.limits[0]) | (columns > self.limits[1])
        by_value = np.where(np.isnan(columns), self.of_missing, outside)
        return np.maximum(
            (ranks + 1) / (2 * len(self.reference) + 2), by_value.max(axis=1)
        ), by_value

    def farthest_columns(self, columns: Floats, learners: BaseLearners | None) -> np.ndarray:
        """For each row, the column that adds the most to its distance."""
        if learners:
            return learners.farthest_columns(self.encoder, columns)
        return self.encoder.sources[np.abs(self.encoder.transform(columns)).argmax(axis=1)]


def _from_centre(encoder: Encoder, columns: Floats) -> Floats:
    return (encoder.transform(columns) ** 2).sum(axis=1)
