"""Frequency tables: one row for each combination of features and outcome, weighted by its count."""

import numpy as np

from condflow.data.folds import equal_by_chance
from condflow.data.observations import Observations
from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import distinct_rows

ROWS = 10_000  # about what a small table grows to
MIN_COPIES = 5  # of a row that counts as many, so that each fold can hold one


def unaggregated(columns: Floats, observations: Observations) -> tuple[Floats, Observations]:
    """A frequency table's rows in several copies that share their weight; other tables as they are.

    Holding out one of its rows would take an outcome away from its features altogether, and what
    is left would point the opposite way. Copies can be dealt to the folds like single observations.
    """
    weights, counted = observations.weights, observations.weights > 0
    if not np.ptp(weights[counted]):
        return columns, observations
    ends = np.hstack([observations.y, observations.y_upper])[counted]
    first, outcomes = distinct_rows(ends)
    by_class = (weights[counted] == weights[counted][first][outcomes]).all()
    whole = (weights == np.rint(weights)).all()
    distinct = len(distinct_rows(np.hstack([columns[counted], ends]))[0]) == len(ends)
    if not (distinct or (whole and not by_class)) or not equal_by_chance(columns[counted], ends):
        return columns, observations

    # Shares have lost their total, so they count as those of very many observations.
    counts = weights if whole else np.where(counted, np.inf, 0.0)
    most = np.maximum(np.ceil(ROWS * weights / weights.sum()), MIN_COPIES)
    copies = np.minimum(counts, most).astype(np.intp)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(len(weights)), copies))
    y, y_upper = observations.y[rows], observations.y_upper[rows]
    weights = weights[rows] / copies[rows]
    limits = None if observations.limits is None else observations.limits[rows]
    return columns[rows], Observations(y, y_upper, weights, observations.names, rows, limits)
