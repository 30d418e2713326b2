"""How the prediction moves along each column's range, and what that suggests beyond it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from condflow.data.subsampling import subsample
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored

N_STRETCHES = 4  # of a column's range, over which a trend must keep its direction
STEPS_PER_STRETCH = 2  # finer steps show how steep a wave is
BACKGROUND_ROWS = 12  # that a column's effect is averaged over
MIN_VALUES, COUNTED_ROWS = 4, 1000  # fewer distinct values cannot show that a trend is steady
MIN_EFFECT = 0.5  # over the whole range, in predicted standard deviations, for a trend to count
AGREEMENT = (0.4, 0.8)  # of the two outer slopes: a ratio of no trust, and one of full trust
SLOPE_ERROR = 0.08  # of a trend that looks perfectly steady
WANDER = 1.5  # how far an effect without a trend may go, in its standard deviations so far
TINY = 1e-9
OUTERMOST, NEXT_INSIDE = [0, -1], [1, -2]  # stretches, at the lower and the upper end


def sweeps(columns: Floats, swept: Index, limits: Floats, periods: Floats) -> Floats:
    """Background rows with each swept column at even steps over its range, for its partial
    dependence. The shape is (swept, steps, rows, columns)."""
    n_steps = N_STRETCHES * STEPS_PER_STRETCH + 1
    background = columns[subsample(len(columns), BACKGROUND_ROWS)]
    rows = np.tile(background, (len(swept), n_steps, 1, 1))
    for block, j in zip(rows, swept, strict=True):
        steps = np.linspace(limits[0, j], limits[1, j], n_steps)[:, None]
        if periods[j]:  # keep each row's place in the cycles
            steps = steps + (np.nan_to_num(block[..., j]) - steps) % periods[j]
            steps -= periods[j] * (steps > limits[1, j])
        block[..., j] = steps
    return rows


@stored("Effects")
@dataclass(frozen=True)
class Effects:
    """Each field has the shape (2, swept columns, d), for below and above the range.

    Slopes are on the latent axis before its calibration, and for a distance of one whole range.
    """

    slopes: Floats  # of the trend, as far as it is trusted
    slope_errors: Floats
    steepness: Floats  # of the part of the effect that is no trend
    reach: Floats  # how far that part may wander

    @classmethod
    def fit(cls, values: Floats, centres: Floats, spread: Floats) -> Self:
        """From the swept columns' training `values`, the predicted `centres` of `sweeps` with the
        shape (swept, d, steps, rows), and each target's typical `spread`."""
        by_row = np.diff(centres[:, :, ::STEPS_PER_STRETCH], axis=2) * N_STRETCHES
        slopes = by_row.mean(axis=3)
        outer, inner = _at_ends(slopes, OUTERMOST), _at_ends(slopes, NEXT_INSIDE)
        smaller, larger = np.sort(np.abs([outer, inner]), axis=0)
        agreement = np.interp(smaller / larger.clip(min=TINY), AGREEMENT, (0.0, 1.0))
        trust = _are_trends(values, slopes, spread) * agreement

        doubt = np.abs(outer - inner) + (SLOPE_ERROR + 1 - trust) * np.abs(outer)
        between_rows = _at_ends(by_row.std(axis=3), OUTERMOST)
        fine_slopes = np.diff(centres, axis=2) * N_STRETCHES * STEPS_PER_STRETCH
        reach = WANDER * np.sqrt(centres.var(axis=2).mean(axis=2))
        return cls(
            slopes=trust * (outer + inner) / 2,
            slope_errors=np.sqrt(trust) * np.hypot(doubt, between_rows),
            steepness=np.sqrt((1 - trust) * (fine_slopes**2).mean(axis=(2, 3))),
            reach=np.stack([reach, reach]).clip(min=TINY),
        )

    def beyond(self, distances: Floats) -> tuple[Floats, Floats]:
        """The shift and the added variance (d, n), at signed distances (n, swept) in ranges."""
        at = (distances > 0).astype(np.intp), np.arange(distances.shape[1])
        distances, reach = distances[..., None], self.reach[at]
        of_trend = (distances * self.slope_errors[at]) ** 2
        # Like a line of that steepness at first, and then ever more slowly.
        of_rest = reach**2 * np.log1p((distances * self.steepness[at] / reach) ** 2)
        return (distances * self.slopes[at]).sum(axis=1).T, (of_trend + of_rest).sum(axis=1).T


def _at_ends(by_stretch: Floats, stretches: list[int]) -> Floats:
    return np.moveaxis(by_stretch[..., stretches], -1, 0)


def _are_trends(values: Floats, slopes: Floats, spread: Floats) -> np.ndarray:
    """For each column and target: whether the effect keeps its direction, and is large enough."""
    sample = values[subsample(len(values), COUNTED_ROWS)]
    varied = np.array([[len(np.unique(column)) >= MIN_VALUES] for column in sample.T])
    one_way = np.abs(np.sign(slopes).sum(axis=2)) == N_STRETCHES
    return varied & one_way & (np.abs(slopes.mean(axis=2)) > MIN_EFFECT * spread)
