"""Targets so far from all others that they would decide the whole fit."""

import warnings
from dataclasses import replace

import numpy as np

from condflow.data.observations import Observations

MAX_OUTLIERS = 4  # rows on each side; more of them are a mode or a mass
MIN_OTHERS = 20  # distinct values
GAP = 50  # in ranges of the other rows. A Cauchy sample has such a gap about once in 40.


def clip_outliers(observations: Observations, warn: bool = True) -> Observations:
    """Move each such value to one range beyond the others, where it still fattens the tail."""
    y, exact = observations.y.copy(), observations.y == observations.y_upper
    for column, usable, name in zip(y.T, exact.T, observations.names, strict=True):
        usable = usable & (observations.weights > 0)
        ordered = np.sort(column[usable])
        if len(np.unique(ordered[MAX_OUTLIERS:-MAX_OUTLIERS])) < MIN_OTHERS:
            continue
        for side, values in ((1, ordered), (-1, -ordered[::-1])):
            top = values[-MAX_OUTLIERS - 1 :]
            ranges = top[:-1] - values[MAX_OUTLIERS]
            gaps = np.flatnonzero(np.diff(top) > GAP * ranges)
            if not len(gaps):
                continue
            rows = np.flatnonzero(usable & (side * column > top[gaps[0]]))
            moved = side * (top[gaps[0]] + ranges[gaps[0]])
            if warn:
                warnings.warn(
                    f"Target {name!r} is {column[rows[0]]:g} in row "
                    f"{observations.number(rows[0])}, over {GAP} times the range of the other "
                    f"rows away from them. It is fitted as {moved:g}"
                    + (f", as are {len(rows) - 1} more such rows." if len(rows) > 1 else "."),
                    stacklevel=3,
                )
            column[rows] = moved
    return replace(observations, y=y, y_upper=np.where(exact, y, observations.y_upper))
