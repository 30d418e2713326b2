"""Beyond a column's training range: a steady trend goes on, and the spread grows with the distance.

The networks only ever see the nearest value within the range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.ensemble.effects import Effects, sweeps
from condflow.features.encoding import Encoder
from condflow.nn.model import NORMAL_95
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored
from condflow.targets.warps import MonotoneSpline

MAX_COLUMNS = 24  # the most relevant ones, whose effects are measured
FARTHEST = 1e3  # in ranges; a value further out counts as this far
WEEK = 7.0  # days

Calibrations = tuple[MonotoneSpline | None, ...]  # of each target's latent axis


@stored("Extrapolation")
@dataclass(frozen=True)
class Extrapolation:
    limits: Floats  # (2, columns); infinite where there is no range to leave
    periods: Floats  # a date goes back by multiples of this, which keeps its cycles
    calibrations: Calibrations
    measured: Index
    effects: Effects | None  # of the measured columns, if there are any

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        columns: Floats,
        relevance: Floats,
        exempt: int | None,
        calibrations: Calibrations,
        predict: Callable[[Floats], tuple[Floats, Floats]],
    ) -> Self:
        """`predict` gives latent centres and spreads (d, n). The `exempt` column has no limits."""
        limits, periods = _limits(encoder, columns, exempt), _periods(encoder)
        ranged = np.flatnonzero(np.isfinite(limits[0]))
        measured = ranged[np.argsort(-relevance[ranged], kind="stable")[:MAX_COLUMNS]]
        if not len(measured):
            return cls(limits, periods, calibrations, measured, None)
        rows = sweeps(columns, measured, limits, periods)
        centres, spreads = predict(rows.reshape(-1, columns.shape[1]))
        _, spreads = _interval(_uncalibrated, calibrations, centres, spreads)
        by_column = _uncalibrated(calibrations, centres).reshape(-1, *rows.shape[:3]).swapaxes(0, 1)
        effects = Effects.fit(columns[:, measured], by_column, np.median(spreads, axis=1))
        return cls(limits, periods, calibrations, measured, effects)

    def within_range(self, columns: Floats) -> tuple[Floats, Index]:
        """The nearest values that training covers, and the rows that had others."""
        low, high = self.limits
        if not len(rows := np.flatnonzero(((columns < low) | (columns > high)).any(axis=1))):
            return columns, rows
        inside, values = columns.copy(), columns[rows]
        nearest = values.clip(low, high)
        with np.errstate(over="ignore"):
            excess = np.nan_to_num(values - nearest)
        # A date goes further in, to the same place in its cycles.
        cyclic = self.periods > 0
        further = -np.abs(excess[:, cyclic]) % self.periods[cyclic]
        nearest[:, cyclic] -= np.sign(excess[:, cyclic]) * further
        inside[rows] = nearest
        return inside, rows

    def continued(
        self, columns: Floats, inside: Floats, centre: Floats, spread: Floats
    ) -> tuple[Floats, Floats]:
        """The shift and the factor for predictions (d, M, n) at `inside`, to serve at `columns`."""
        assert self.effects
        span = np.diff(self.limits[:, self.measured], axis=0)
        with np.errstate(over="ignore"):
            distances = np.nan_to_num((columns - inside)[:, self.measured] / span)
        shift, variance = self.effects.beyond(distances.clip(-FARTHEST, FARTHEST))

        start, start_spread = _interval(_uncalibrated, self.calibrations, centre, spread)
        wanted = start + shift[:, None], np.sqrt(start_spread**2 + variance[:, None])
        moved, moved_spread = _interval(_calibrated, self.calibrations, *wanted)
        return moved - centre, moved_spread / spread


def _limits(encoder: Encoder, columns: Floats, exempt: int | None) -> Floats:
    low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
    ranged = np.isin(np.arange(columns.shape[1]), encoder.numbers) & (low < high)
    if exempt is not None:
        ranged[exempt] = False
    return np.where(ranged, [low, high], [[-np.inf], [np.inf]])


def _periods(encoder: Encoder) -> Floats:
    """Each column's longest cycle. A year is cut to whole weeks, so that the weekday stays."""
    periods = np.zeros(encoder.n_columns)
    np.maximum.at(periods, encoder.dates, encoder.periods)
    return np.where(periods > WEEK, periods // WEEK * WEEK, periods)


def _calibrated(calibrations: Calibrations, values: Floats) -> Floats:
    return np.stack(
        [c.forward(v)[0] if c else v for c, v in zip(calibrations, values, strict=True)]
    )


def _uncalibrated(calibrations: Calibrations, values: Floats) -> Floats:
    return np.stack([c.inverse(v) if c else v for c, v in zip(calibrations, values, strict=True)])


def _interval(
    carry: Callable[[Calibrations, Floats], Floats],
    calibrations: Calibrations,
    centre: Floats,
    spread: Floats,
) -> tuple[Floats, Floats]:
    """The centre and spread on the other axis that give the same 90% interval.

    A calibration bends most where the training targets end, so one slope would not serve.
    """
    low, high = (carry(calibrations, centre + z * spread) for z in (-NORMAL_95, NORMAL_95))
    return (low + high) / 2, (high - low) / (2 * NORMAL_95)
