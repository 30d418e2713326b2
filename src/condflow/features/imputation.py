"""Multiple imputation of new levels, and of missing values that training had too few of."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

SAMPLE = 20_000  # rows that give the values
MIN_IMPUTATIONS = 12
ENOUGH_MISSING, ENOUGH_SHARE = 300, 0.2  # of the rows, from which networks learn what a gap means
KEPT = 0.7


@stored("StandIns")
@dataclass(frozen=True)
class MultipleImputation:
    """Each member fills in a different one of the column's training values, so that the ensemble
    widens by the column's effect. One typical value would make it overconfident."""

    values: Floats  # (imputations, columns); there are at least as many as members
    for_missing: NDArray[np.bool_]
    for_unseen: NDArray[np.bool_]
    # The share of its own offset that a member keeps. The rest becomes spread, which fills the
    # valleys between the few members and gives them tails.
    kept: float = 1.0

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        train: Examples,
        effects: Floats | None,
        n_members: int,
        rng: np.random.Generator,
    ) -> Self:
        """`effects` has a number for each level, by which a category's are put in order."""
        n, size = len(train), max(n_members, MIN_IMPUTATIONS)
        sample = train.columns[subsample(n, SAMPLE)]
        keys = sample.copy()
        if effects is not None:
            keys[:, encoder.categories] = (
                effects[encoder.levels(sample)] + 0 * keys[:, encoder.categories]
            )
        # Evenly spaced quantiles, in another order for each column.
        levels = (rng.random((size, sample.shape[1])).argsort(axis=0) + 0.5) / size
        places = (levels * (~np.isnan(sample)).sum(axis=0)).astype(np.intp)
        ordered = np.take_along_axis(sample, keys.argsort(axis=0, kind="stable"), axis=0)
        missing = np.isnan(train.columns).sum(axis=0)
        for_unseen = np.isin(np.arange(sample.shape[1]), encoder.categories)
        for_missing = missing < min(ENOUGH_MISSING, ENOUGH_SHARE * n)
        return cls(np.take_along_axis(ordered, places, axis=0), for_missing, for_unseen, KEPT)

    def needed(self, columns: Floats) -> NDArray[np.bool_]:
        unknown = np.isnan(columns)
        if unknown.any():
            unknown &= self.for_missing
        if self.for_unseen.any():
            unknown |= (columns < 0) & self.for_unseen
        return unknown
