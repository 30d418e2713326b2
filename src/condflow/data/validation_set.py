"""Tells a validation set on the wrong scale from one that is merely later or different.

A Pipeline transforms X, but hands `X_val` on as it is. Early stopping and calibration would then
follow rows that mean nothing to the model.
"""

from typing import NamedTuple, Self

import numpy as np

from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.numerics.arrays import Floats

MIN_ROWS = 20  # to know a column's range or spread
MIN_VALIDATION_ROWS = 5
FAR = 10.0  # times the column's range in X, or times smaller than its values
DRIFT = 3.0  # how much farther a column may go if it drifts from row to row, as a trend does
CORRELATED = 0.5
SEVERAL = 3  # scaled columns


class _Shift(NamedTuple):
    """How one column of the validation set lies against that of X."""

    scaled: bool  # X's column is a scaler's output
    outside: bool  # most rows are outside X's range, and no drift explains it
    distance: float  # that three quarters of the rows keep from that range, in ranges
    shrunk: bool

    @classmethod
    def of(cls, train: Floats, held: Floats) -> Self | None:
        """None for a column that says nothing about scale, such as a flag."""
        train, held = train[~np.isnan(train)], held[~np.isnan(held)]
        if len(train) < MIN_ROWS or len(held) < MIN_VALIDATION_ROWS or not np.ptp(held):
            return None
        low, high = train.min(), train.max()
        if not ((low < train) & (train < high)).any():
            return None
        unit = (train - low) / (high - low)
        unit -= unit.mean()
        drifts = unit[1:] @ unit[:-1] > CORRELATED * (unit @ unit)
        scaled, telling = _is_scaled(train), len(held) >= MIN_ROWS and not drifts
        beyond = np.maximum(low - held, held - high) / (high - low)
        distance = np.quantile(beyond, 0.25)
        # Small values just below X's smallest may be a decay that goes on.
        small = distance <= 0 and FAR * np.quantile(np.abs(held), 0.9) < np.median(np.abs(train))
        return cls(
            scaled,
            outside=telling and np.median(beyond) > 0,
            distance=distance / (DRIFT if drifts else 1),
            shrunk=telling and small and (scaled or held.min() < 0 < held.max()),
        )


def check_same_scale(schema: Schema, train: Floats, held: Floats) -> None:
    """Refuse validation rows that are plainly in other units. Dates are never compared."""
    numeric = [j for j, column in enumerate(schema.columns) if column.kind == "number"]
    with np.errstate(all="ignore"):
        shifts = {j: shift for j in numeric if (shift := _Shift.of(train[:, j], held[:, j]))}
        wrong = _wrong_columns(shifts, train)
    if wrong:
        spans = (np.nanquantile(rows[:, wrong[0]], [0.05, 0.95]) for rows in (train, held))
        in_train, in_held = (f"from {low:.3g} to {high:.3g}" for low, high in spans)
        raise ValueError(
            f"X_val is not on the scale of X: column {schema.columns[wrong[0]].name!r} runs "
            f"{in_train} in X, but {in_held} in X_val. Transform X_val as X was. A Pipeline does "
            'so only with transform_input=["X_val"] and metadata routing. Or drop the scaler: '
            "condflow needs none."
        )


def _wrong_columns(shifts: dict[int, _Shift], train: Floats) -> list[int]:
    """A few columns may shift honestly. It takes most of them, or fewer if they are scaled."""
    if far := [j for j, shift in shifts.items() if shift.scaled and shift.distance > FAR]:
        return far
    off = [j for j, s in shifts.items() if s.shrunk or s.distance > (1 if s.scaled else FAR)]
    if 2 * len(off) > len(shifts) or sum(shifts[j].scaled for j in off) >= SEVERAL:
        return off
    # Columns that share a trend leave their range together. Unrelated ones do not.
    outside = [j for j, shift in shifts.items() if shift.scaled and shift.outside]
    if 2 * len(outside) > len(shifts) > 1:
        sample = np.nan_to_num(train[subsample(len(train), 1000)][:, outside])
        if np.abs(np.corrcoef(sample.T)).min() < CORRELATED:
            return outside
    return []


def _is_scaled(values: Floats) -> bool:
    """Whether a standard, min-max or robust scaler was fitted to exactly these values."""
    low, first, median, third, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    marks = [[values.mean(), values.std()], [low, high], [median, third - first]]
    exact = np.isclose(marks, [0, 1], atol=1e-5).all(axis=1).any()
    return bool(exact and (values % 1).any())  # small counts often have such quartiles
