"""How unlike the training rows a row is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.data.subsampling import subsample
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored

REFERENCE_ROWS = 2000
MARGIN = 0.1  # of a column's range, by which an ordinary row may lie outside it
RARE = 0.02  # missing values and new levels are unfamiliar if fewer rows than this share had them
UNFAMILIAR = 0.01  # the share of ordinary rows that are far enough off to be counted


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

    def of(self, columns: Floats, learners: BaseLearners | None) -> Floats:
        if learners:
            distances = learners.log_distances(self.encoder, columns)
        else:
            distances = _from_centre(self.encoder, columns)
        # Mid-ranks, so that a distance that many rows share is an ordinary one.
        ranks = sum(np.searchsorted(self.reference, distances, side) for side in ("left", "right"))
        by_distance = (ranks + 1) / (2 * len(self.reference) + 2)
        return np.maximum(by_distance, self._of_values(columns).max(axis=1))

    @property
    def chance(self) -> float:
        """The share of ordinary rows that count as unfamiliar."""
        gaps = 1 - self.of_missing[self.of_missing > self._threshold]
        return min(1 - self._threshold + gaps.sum(), 1.0)

    def causes(self, columns: Floats, learners: BaseLearners | None) -> Index:
        """For each of the rows that count as unfamiliar, the column that most makes it so."""
        columns = columns[self.of(columns, learners) > self._threshold]
        if not len(columns):
            return np.empty(0, np.intp)
        if learners:
            farthest = learners.farthest_columns(self.encoder, columns)
        else:
            farthest = self.encoder.sources[np.abs(self.encoder.transform(columns)).argmax(axis=1)]
        by_value = self._of_values(columns)
        return np.where(by_value.max(axis=1) > self._threshold, by_value.argmax(axis=1), farthest)

    def any_absurd(self, columns: Floats) -> bool:
        """Whether a value lies a whole range outside its column's, as one in other units may."""
        (low, high), span = self.limits, np.diff(self.limits, axis=0)
        return bool(((columns < low - span) | (columns > high + span)).any())

    @property
    def _threshold(self) -> float:
        """Of a small table, a row must lie farther off than every training row."""
        return 1 - max(UNFAMILIAR, 1 / (len(self.reference) + 1))

    def _of_values(self, columns: Floats) -> Floats:
        """The novelty of each value on its own."""
        outside = (columns < self.limits[0]) | (columns > self.limits[1])
        return np.where(np.isnan(columns), self.of_missing, outside)


def _from_centre(encoder: Encoder, columns: Floats) -> Floats:
    return (encoder.transform(columns) ** 2).sum(axis=1)
