"""A few targets so far from all others that they would decide the whole fit."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from condflow.data.observations import Observations
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

MAX_OUTLIERS, MAX_SHARE = (4, 12), 0.02  # rows on each side; more of them are a mode or a mass
MAX_TIES = 4  # a remote value that occurs more often is a mass
MIN_OTHERS = 20  # rows, beside those of the commonest value
GAP = 50  # in ranges of the other rows. A Cauchy sample has such a gap about once in 40.
KEPT_GAP = 10  # from which values are set apart, where they can be put back
SPREAD = 0.2  # of a value that is put back, as a share of its distance from the others


@stored("Outliers")
@dataclass(frozen=True)
class Outliers:
    """Values that took no part in training, and that every row gets its share of."""

    values: Floats
    shares: Floats
    deviations: Floats


def set_outliers_apart(
    observations: Observations, warn: bool = True
) -> tuple[Observations, Outliers | None]:
    """Gives their rows no weight. With several targets, they are clipped instead."""
    if len(observations.names) > 1:
        return clip_outliers(observations, warn), None
    y, weights = observations.y[:, 0], observations.weights.copy()
    found = _find(observations, 0, KEPT_GAP)
    for rows, edge, span in found:
        if warn and np.abs(y[rows] - edge).max() > GAP * abs(span):
            fate = "Every row gets a small chance of such a value: correct it if it is a mistake"
            _warn(observations, 0, rows[np.argsort(-np.abs(y[rows] - edge))], fate)
    if not found:
        return observations, None
    rows = np.concatenate([rows for rows, _, _ in found])
    distances = np.concatenate([np.abs(y[rows] - edge) for rows, edge, _ in found])
    outliers = Outliers(y[rows], weights[rows] / weights.sum(), SPREAD * distances)
    weights[rows] = 0.0
    return replace(observations, weights=weights), outliers


def clip_outliers(observations: Observations, warn: bool = True) -> Observations:
    """Move each such value to one range beyond the others, where it still fattens the tail."""
    y, exact = observations.y.copy(), observations.y == observations.y_upper
    for target in range(y.shape[1]):
        for rows, edge, span in _find(observations, target, GAP, MAX_OUTLIERS[0]):
            y[rows, target] = edge + span
            if warn:
                _warn(observations, target, rows, f"It is fitted as {edge + span:g}")
    return replace(observations, y=y, y_upper=np.where(exact, y, observations.y_upper))


def _find(
    observations: Observations, target: int, gap: float, most: int | None = None
) -> list[tuple[np.ndarray, float, float]]:
    """For each side that has any: their rows, the others' last value, and their signed range."""
    y, weights = observations.y[:, target], observations.weights
    usable = (y == observations.y_upper[:, target]) & (weights > 0)
    ordered, found = np.sort(y[usable]), []
    most = most or int(np.clip(MAX_SHARE * len(ordered), *MAX_OUTLIERS))
    counts = np.unique(ordered[most:-most], return_counts=True)[1]
    if counts.sum() - counts.max(initial=0) < MIN_OTHERS:
        return []
    for side, values in ((1, ordered), (-1, -ordered[::-1])):
        top = values[-most - 1 :]
        ranges = top[:-1] - values[most]
        if len(gaps := np.flatnonzero(np.diff(top) > gap * ranges)):
            rows = np.flatnonzero(usable & (side * y > top[gaps[0]]))
            if np.unique(y[rows], return_counts=True)[1].max() <= MAX_TIES:
                found.append((rows, side * top[gaps[0]], side * ranges[gaps[0]]))
    return found


def _warn(observations: Observations, target: int, rows: np.ndarray, fate: str) -> None:
    warnings.warn(
        f"Target {observations.names[target]!r} is {observations.y[rows[0], target]:g} in row "
        f"{observations.number(rows[0])}, over {GAP} times the range of the other rows away from "
        f"them. {fate}." + f" So it is with {len(rows) - 1} more." * (len(rows) > 1),
        stacklevel=4,
    )
