"""Beyond a column's training range: a steady trend goes on, and the spread grows with the distance.

The networks only ever see the nearest value within the range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored
from condflow.targets.warps import MonotoneSpline

N_STRETCHES, BACKGROUND_ROWS = 4, 16  # of a column's range; that its effect is averaged over
MAX_COLUMNS = 24  # whose effects are measured. The others matter too little.
MIN_VALUES = 4  # fewer cannot show that a trend is steady
MIN_EFFECT = 0.5  # over the whole range, in predicted standard deviations, for a trend to count
AGREEMENT = (0.4, 0.8)  # of the two outer slopes: a ratio of no trust, and one of full trust
SLOPE_ERROR = 0.08  # of a trend that looks perfectly steady
WANDER = 1.5  # how far an effect without a trend may go, in its standard deviations so far
FARTHEST = 1e3  # ranges
WHOLE_WEEKS = 7  # a yearly cycle is undone in these, so that the weekday stays


@stored("Extrapolation")
@dataclass(frozen=True)
class Extrapolation:
    """The last three fields have the shape (2, measured columns, d), for below and above the range.

    They are on the latent axis before its calibration, and for a distance of one whole range.
    """

    limits: Floats  # (2, columns); infinite where there is no range to leave
    periods: Floats  # a date goes back by multiples of this, which keeps its cycles
    calibrations: tuple[MonotoneSpline | None, ...]
    measured: Index
    slopes: Floats
    slope_errors: Floats
    wandering: Floats  # (2, ...): a slope and a reach, of the part of the effect that is no trend

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        columns: Floats,
        relevance: Floats,
        exempt: int | None,
        calibrations: tuple[MonotoneSpline | None, ...],
        predict: Callable[[Floats], tuple[Floats, Floats]],
    ) -> Self:
        """`predict` gives latent centres and spreads (d, n). The `exempt` column has no limits."""
        limits = np.stack([np.fmin.reduce(columns), np.fmax.reduce(columns)])
        ranged = np.isin(np.arange(columns.shape[1]), encoder.numbers) & (limits[0] < limits[1])
        ranged[[] if exempt is None else exempt] = False
        limits[:, ~ranged] = [[-np.inf], [np.inf]]
        periods = np.zeros(columns.shape[1])
        np.maximum.at(periods, encoder.dates, encoder.periods)
        periods = np.where(periods > WHOLE_WEEKS, periods // WHOLE_WEEKS * WHOLE_WEEKS, periods)
        measured = np.flatnonzero(ranged)[
            np.argsort(-relevance[ranged], kind="stable")[:MAX_COLUMNS]
        ]
        if not len(measured):
            return cls(limits, periods, calibrations, measured, *np.zeros((3, 0)))

        # Each column's partial dependence, at even steps over its range.
        background = columns[subsample(len(columns), BACKGROUND_ROWS)]
        rows = np.tile(background, (len(measured), N_STRETCHES + 1, 1, 1))
        for block, j in zip(rows, measured, strict=True):
            steps = np.linspace(limits[0, j], limits[1, j], N_STRETCHES + 1)[:, None]
            if periods[j]:  # keep each row's place in the cycles
                steps = steps + (np.nan_to_num(block[..., j]) - steps) % periods[j]
                steps -= periods[j] * (steps > limits[1, j])
            block[..., j] = steps
        centres, spreads = _uncalibrated(calibrations, *predict(rows.reshape(-1, columns.shape[1])))
        centres = np.moveaxis(centres.reshape(-1, *rows.shape[:3]), 0, 1)  # (column, d, step, row)
        by_row = np.diff(centres, axis=2) * N_STRETCHES
        effect, slopes = centres.mean(axis=3), by_row.mean(axis=3)

        outer, inner = (np.moveaxis(slopes[..., ends], -1, 0) for ends in ([0, -1], [1, -2]))
        ratio = np.minimum(np.abs(outer), np.abs(inner)) / np.maximum(
            np.abs(outer), np.abs(inner)
        ).clip(min=1e-300)
        steady = (np.abs(np.sign(slopes).sum(axis=2)) == N_STRETCHES) & (
            np.ptp(effect, axis=2) > MIN_EFFECT * np.median(spreads, axis=1)
        )
        sample = columns[subsample(len(columns), 1000)]
        steady &= np.array([[len(np.unique(sample[:, j])) >= MIN_VALUES] for j in measured])
        trust = steady * np.interp(ratio, AGREEMENT, (0.0, 1.0))
        between_rows = np.moveaxis(by_row[:, :, [0, -1]].std(axis=3), -1, 0)
        errors = np.hypot(
            np.abs(outer - inner) + (SLOPE_ERROR + 1 - trust) * np.abs(outer), between_rows
        )
        steepness = np.sqrt((1 - trust) * (by_row**2).mean(axis=(2, 3)))
        reach = WANDER * np.sqrt(centres.var(axis=2).mean(axis=2)) + np.zeros_like(trust)
        wandering = np.stack([steepness, reach.clip(min=1e-9)])
        return cls(
            limits,
            periods,
            calibrations,
            measured,
            trust * (outer + inner) / 2,
            np.sqrt(trust) * errors,
            wandering,
        )

    def within_range(self, columns: Floats) -> tuple[Floats, Index]:
        """The nearest values that training covers, and the rows that had others."""
        low, high = self.limits
        if not len(rows := np.flatnonzero(((columns < low) | (columns > high)).any(axis=1))):
            return columns, rows
        inside, values = columns.copy(), columns[rows]
        nearest = values.clip(low, high)
        back = np.abs(values - nearest)
        whole = np.where(self.periods > 0, -back % np.maximum(self.periods, 1e-9), 0.0)
        inside[rows] = nearest - np.sign(values - nearest) * whole
        return inside, rows

    def continued(
        self, columns: Floats, inside: Floats, centre: Floats, spread: Floats
    ) -> tuple[Floats, Floats]:
        """The shift and the factor for predictions (d, M, n) at `inside`, to serve at `columns`."""
        span = np.diff(self.limits[:, self.measured], axis=0)
        beyond = np.nan_to_num((columns - inside)[:, self.measured] / span).clip(
            -FARTHEST, FARTHEST
        )
        sides, each, beyond = (
            (beyond > 0).astype(np.intp),
            np.arange(len(self.measured)),
            beyond[..., None],
        )
        steepness, reach = self.wandering[:, sides, each]
        shift = (beyond * self.slopes[sides, each]).sum(axis=1).T[:, None]
        variances = (beyond * self.slope_errors[sides, each]) ** 2
        variances += reach**2 * np.log1p((beyond * steepness / reach) ** 2)

        start, start_spread = _uncalibrated(self.calibrations, centre, spread)
        moved, stretch = _calibrated(self.calibrations, start + shift)
        moved_spread = stretch * np.sqrt(start_spread**2 + variances.sum(axis=1).T[:, None])
        return moved - centre, moved_spread / spread


def _calibrated(calibrations: tuple[MonotoneSpline | None, ...], values: Floats) -> Floats:
    """The images of each target's values, and the slopes there."""
    pairs = zip(calibrations, values, strict=True)
    return np.stack([c.forward(v) if c else (v, np.ones_like(v)) for c, v in pairs], axis=1)


def _uncalibrated(
    calibrations: tuple[MonotoneSpline | None, ...], centre: Floats, spread: Floats
) -> tuple[Floats, Floats]:
    pairs = zip(calibrations, centre, strict=True)
    before = np.stack([c.inverse(values) if c else values for c, values in pairs])
    return before, spread / _calibrated(calibrations, before)[1]
