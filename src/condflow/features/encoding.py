"""Columns to well-scaled numbers with nothing missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored

LINEAR_RANGE = 3.0  # in robust standard deviations
WINSOR = 6  # typical distances from the median, beyond which a value does not move the scale
LARGEST = 1e300
MAX_INDICATORS = 128  # for one category; its rarer levels share the all-zero code
MAX_TOTAL_INDICATORS = 2048
CYCLES = (1.0, 7.0, 365.2425)  # of a date, in days
MIN_PHASE = 0.01  # share of a cycle that the dates must cover
SAMPLE = 100_000  # rows that suffice for a median


@stored("Encoder")
@dataclass(frozen=True)
class Encoder:
    """Gives the scaled numbers first, then cycles of dates, missing flags and level indicators."""

    numbers: Index
    centre: Floats
    gain: Floats  # zero for a column that never varied
    compress: bool
    dates: Index
    periods: Floats
    flagged: Index
    categories: Index
    indicator_of: Index  # of every level of every category, or -1
    first_level: Index  # where each category starts in `indicator_of`

    @classmethod
    def fit(cls, schema: Schema, columns: Floats, weights: Floats, compress: bool = True) -> Self:
        kinds = np.array([column.kind for column in schema.columns])
        numbers, categories = (
            np.flatnonzero(kinds != "category"),
            np.flatnonzero(kinds == "category"),
        )
        spread = _robust_spread if compress else _plain_spread
        centre, gain = np.zeros((2, len(numbers)))
        for slot, index in enumerate(numbers):
            known = ~np.isnan(columns[:, index])
            values = columns[known, index]
            if len(values) and values.min() < values.max():
                centre[slot], scale = spread(values, weights[known])
                gain[slot] = 1 / scale
        cycles = [
            (index, period)
            for index in np.flatnonzero(kinds == "date")
            for period in _cycles(columns[:, index])
        ]
        missing = np.isnan(columns)
        sizes = [len(schema.columns[index].levels) for index in categories]
        return cls(
            numbers,
            centre,
            gain,
            compress,
            dates=np.array([index for index, _ in cycles], dtype=np.intp),
            periods=np.array([period for _, period in cycles]),
            flagged=np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)),
            categories=categories,
            indicator_of=_indicators(columns[:, categories], sizes),
            first_level=np.cumsum([0, *sizes], dtype=np.intp)[:-1],
        )

    @property
    def n_dense(self) -> int:
        """How many outputs come before the indicators."""
        return len(self.numbers) + 2 * len(self.dates) + len(self.flagged)

    @property
    def width(self) -> int:
        return self.n_dense + int(self.indicator_of.max()) + 1

    @property
    def n_columns(self) -> int:
        return len(self.numbers) + len(self.categories)

    @property
    def sources(self) -> Index:
        """The table's column that each output comes from."""
        owners = np.searchsorted(self.first_level, np.flatnonzero(self.indicator_of >= 0), "right")
        indicators = self.categories[owners - 1]
        return np.concatenate([self.numbers, self.dates, self.dates, self.flagged, indicators])

    def levels(self, columns: Floats) -> Index:
        """Each category's level, numbered across all categories; -1 if missing or unseen."""
        codes = columns[:, self.categories]
        return np.where(codes >= 0, codes + self.first_level, -1).astype(np.intp)

    def transform(self, columns: Floats) -> Floats:
        """In Fortran order: with few columns, NumPy is far quicker along the rows."""
        encoded = np.zeros((len(columns), self.width), order="F")
        scaled, dense = encoded[:, : len(self.numbers)], encoded[:, : self.n_dense]
        with np.errstate(over="ignore"):
            np.subtract(columns.T[self.numbers].T, self.centre, out=scaled)
            scaled *= self.gain
        np.clip(scaled, -LARGEST, LARGEST, out=scaled)
        if self.compress:
            pull_in(scaled)
        angles = columns[:, self.dates] * (2 * np.pi / self.periods)
        dense[:, len(self.numbers) :] = np.hstack(
            [np.sin(angles), np.cos(angles), np.isnan(columns[:, self.flagged])]
        )
        np.copyto(dense, 0.0, where=np.isnan(dense))
        indicators = self.indicator_of[self.levels(columns)]
        rows, slots = np.nonzero(indicators >= 0)
        encoded[rows, self.n_dense + indicators[rows, slots]] = 1.0
        return encoded


def pull_in(scaled: Floats) -> Floats:
    """Leaves ordinary values alone and brings far ones close, in order.

    In place, if the values are in Fortran order.
    """
    flat = scaled.ravel(order="F")
    far = np.flatnonzero(np.abs(flat) > LINEAR_RANGE)
    excess = np.abs(flat[far]) - LINEAR_RANGE
    flat[far] = np.copysign(LINEAR_RANGE + np.log1p(np.log1p(excess)), flat[far])
    return flat.reshape(scaled.shape, order="F")


def _plain_spread(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    reach = np.abs(values - mean).max()
    return mean, reach * np.sqrt(np.average(((values - mean) / reach) ** 2, weights=weights))


def _median(values: Floats, weights: Floats) -> float:
    rows = subsample(len(values), SAMPLE)
    return np.quantile(values[rows], 0.5, weights=weights[rows], method="inverted_cdf")


def _robust_spread(values: Floats, weights: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the values, with those far from the median pulled in.

    "Far" is measured on the values that differ from the median, so a column that is mostly zero
    keeps its small counts apart.
    """
    median = _median(values, weights)
    differs = values != median
    typical = _median(np.abs(values[differs] - median), weights[differs])
    pulled_in = np.clip(values - median, -WINSOR * typical, WINSOR * typical)
    mean, deviation = _plain_spread(pulled_in, weights)
    return median + mean, max(deviation, 0.5 * typical)


def _cycles(days: Floats) -> list[float]:
    """The cycles that the dates go through at least twice, at more than one phase."""
    days = days[~np.isnan(days)]
    return [
        period
        for period in CYCLES
        if len(days) and np.ptp(days) > 2 * period and np.ptp(days % period) > MIN_PHASE * period
    ]


def _indicators(codes: Floats, sizes: list[int]) -> Index:
    """The indicator of each level, or -1. One more -1 at the end serves the level -1."""
    most = max(2, min(MAX_INDICATORS, MAX_TOTAL_INDICATORS // max(len(sizes), 1)))
    marked = []
    for column, size in zip(codes.T, sizes, strict=True):
        counts = np.bincount(column[column >= 0].astype(np.intp), minlength=size)
        rank = np.argsort(np.argsort(-counts, kind="stable"))
        marked.append((rank < most) & (counts > 1) & (counts < len(column)))
    chosen = np.concatenate([*marked, [False]])
    return np.where(chosen, np.cumsum(chosen) - 1, -1)
