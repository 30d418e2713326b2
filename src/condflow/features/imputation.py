"""Multiple imputation of new levels, and of missing values that training had too few of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

SAMPLE = 20_000  # rows that give the values
MIN_IMPUTATIONS = 12
ENOUGH_MISSING, ENOUGH_SHARE = 300, 0.2  # of the rows, from which networks learn what a gap means
KEPT = 0.7  # see `MultipleImputation.kept`
MIN_LEVELS = 6  # fewer count as this many, since Student's variance has no bound at three
MIN_GAPS, TESTED_GAPS = 5, 40  # rows of a column that tell what its gaps mean: the least, the most
MAX_TESTED = 30  # columns; the gaps of any more are left to the networks
CHANCE = 3.0  # standard errors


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
    # For each column, the factor on the variance for having seen only so many of its levels.
    inflations: Floats | float = 1.0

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
            codes = sample[:, encoder.categories]
            by_effect = effects[encoder.levels(sample)]
            keys[:, encoder.categories] = np.where(np.isnan(codes), np.nan, by_effect)
        # Evenly spaced quantiles lack the tails' variance, so they are spread out until a normal
        # column has all of its own. Each column takes them in another order.
        scores = ndtri((np.arange(size) + 0.5) / size)
        levels = ndtr(scores / scores.std())[rng.random((size, sample.shape[1])).argsort(axis=0)]
        places = (levels * (~np.isnan(sample)).sum(axis=0)).astype(np.intp)
        ordered = np.take_along_axis(sample, keys.argsort(axis=0, kind="stable"), axis=0)
        missing = np.isnan(train.columns).sum(axis=0)
        for_unseen = np.isin(np.arange(sample.shape[1]), encoder.categories)
        for_missing = missing < min(ENOUGH_MISSING, ENOUGH_SHARE * n)
        # A further draw from a normal law that k draws have shown follows Student's law.
        k = np.diff(encoder.first_level, append=len(encoder.indicator_of) - 1).clip(min=MIN_LEVELS)
        inflations = np.ones(sample.shape[1])
        inflations[encoder.categories] = (k + 1) / (k - 3)
        values = np.take_along_axis(ordered, places, axis=0)
        return cls(values, for_missing, for_unseen, KEPT, inflations)

    def without_informative_gaps(
        self, train: Examples, predict: Callable[[Floats], tuple[Floats, Floats]]
    ) -> Self:
        """Leaves a column's gaps to the networks if its training rows contradict the imputation.

        That a value is missing may say more than any value would: there is no garage to date.
        `predict` gives latent centres and spreads (d, n), with this imputation.
        """
        gaps, imputed = np.isnan(train.columns), self.for_missing.copy()
        counts = gaps.sum(axis=0) * imputed
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= MIN_GAPS)]
        imputed[order[MAX_TESTED:]] = False
        for j in order[:MAX_TESTED]:
            rows = np.flatnonzero(gaps[:, j])[subsample(counts[j], TESTED_GAPS)]
            centre, spread = predict(train.columns[rows])
            z = (train.points[rows].T - centre) / spread
            # The mean of z and its log variance, each with a standard error of 1 / sqrt(rows).
            errors = np.abs([z.mean(axis=1), np.log((z**2).mean(axis=1) + 1e-9) / np.sqrt(2)])
            imputed[j] = errors.max() * np.sqrt(len(rows)) < CHANCE
        return replace(self, for_missing=imputed)

    def inflation(self, columns: Floats) -> Floats:
        """For each row. A missing level is one of the known ones, so only a new one counts."""
        return np.where(self.for_unseen & (columns < 0), self.inflations, 1.0).max(axis=1)

    def needed(self, columns: Floats) -> NDArray[np.bool_]:
        unknown = np.isnan(columns)
        if unknown.any():
            unknown &= self.for_missing
        if self.for_unseen.any():
            unknown |= (columns < 0) & self.for_unseen
        return unknown
