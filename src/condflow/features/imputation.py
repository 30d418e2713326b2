"""Multiple imputation of missing values and new levels that training gave no examples of."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

SAMPLE = 20_000  # rows that give the values
MIN_MISSING = 5  # training rows, to learn what a missing value means
MIN_RARE_SHARE = 0.05  # of training rows without an indicator, to learn what a new level means


@stored("StandIns")
@dataclass(frozen=True)
class MultipleImputation:
    """Each member fills in a different one of the column's training values, so that the ensemble
    widens by the column's effect. One typical value would make it overconfident."""

    values: Floats  # (M, columns)
    for_missing: NDArray[np.bool_]
    for_unseen: NDArray[np.bool_]

    @classmethod
    def fit(
        cls, encoder: Encoder, columns: Floats, n_members: int, rng: np.random.Generator
    ) -> Self:
        sample = columns[subsample(len(columns), SAMPLE)]
        missing, for_unseen = np.isnan(columns).sum(axis=0), np.zeros(columns.shape[1], bool)
        rare = encoder.indicator_of[encoder.levels(sample)] < 0
        rare &= ~np.isnan(sample[:, encoder.categories])
        for_unseen[encoder.categories] = rare.mean(axis=0) < MIN_RARE_SHARE
        # Evenly spaced quantiles, in another order for each column.
        levels = (rng.random((n_members, columns.shape[1])).argsort(axis=0) + 0.5) / n_members
        places = (levels * (~np.isnan(sample)).sum(axis=0)).astype(np.intp)
        values = np.take_along_axis(np.sort(sample, axis=0), places, axis=0)
        return cls(values, missing < MIN_MISSING, for_unseen)

    def needed(self, columns: Floats) -> NDArray[np.bool_]:
        unknown = np.isnan(columns)
        if unknown.any():
            unknown &= self.for_missing
        if self.for_unseen.any():
            unknown |= (columns < 0) & self.for_unseen
        return unknown
