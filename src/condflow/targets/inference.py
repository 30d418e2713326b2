"""Recognises a grid, masses and skew in the values of one target.

Each function takes the distinct values, ascending, with how often each occurs. The rules hardly
depend on the unit or the origin, so that a rescaled target gets the same model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from condflow.numerics.arrays import Floats
from condflow.targets.axis import Grid
from condflow.targets.axis_layout import normal_scores
from condflow.targets.warps import Bound, Warp

MIN_ROWS = 50  # ties among fewer rows prove nothing
MIN_PILE = 5  # rows at the smallest or largest value
MIN_SHARE = 0.04  # of the rows that no other mass holds, for a mass inside the range
MAX_MASSES = 12
MIN_TIES = 20  # rows beside those of the commonest value, for a mass inside the range or a grid
MIN_GRID_VALUES, MIN_WARP_VALUES = 6, 10
BOUND_WIDTHS, BOUND_TOLERANCE = 12, 0.01  # that are tried, and the loss of normality for a narrower
NATURAL_BOUNDS = {-1: (0.0,), 1: (0.0, 1.0, 100.0)}  # of amounts, shares and percentages
NORMALITY_TOLERANCE = 0.002  # within which a milder map counts as no worse
COARSE_SPREAD, COUNT_SPREAD = 40, 300  # the widest spread, in steps, of a guessed grid
MIN_WARP_GAIN = 0.06  # in the squared correlation with normal scores

# For columns of targets: the rows that it looks at, and each column's mean squared error.
Regression = Callable[[Floats], tuple[np.ndarray, Floats]]


def guess_grid(values: Floats, counts: Floats) -> Grid | None:
    """A guessed grid rules values out, so it takes many ties beside those of the mode."""
    others = counts.sum() - counts.max(initial=0)
    if counts.sum() < MIN_ROWS or len(values) == 1:
        return None
    if (np.diff(values) == 1).all() and len(values) <= 2 + others // 2 and values[0] % 1 == 0:
        return Grid(1.0, 0.0) if len(values) < MIN_GRID_VALUES else _fitting_grid(values, counts)
    return _fitting_grid(values, counts) if others >= max(MIN_TIES, 2 * len(values)) else None


def _fitting_grid(values: Floats, counts: Floats) -> Grid | None:
    extent, gaps = values[-1] - values[0], np.diff(values)
    smallest = gaps[gaps > 1e-12 * extent].min()  # 0.1 + 0.2 and 0.3 are one value
    step = float(extent / np.rint(gaps / smallest).sum())
    grids = (Grid(size, origin_of(values[0], size)) for size in (float(f"{step:.5g}"), step))
    grid = next((grid for grid in grids if _fits(grid, values)), None)
    # Any few values lie on some grid. Only that of whole numbers needs no more evidence.
    if grid is None or (len(values) < MIN_GRID_VALUES and grid.step != 1):
        return None
    # Without the mode, so that a fine grid with mostly zeros does not look narrow.
    rest = np.where(np.arange(len(counts)) == counts.argmax(), 0, counts)
    spread = np.ptp(_quantiles(values, rest, np.array([0.16, 0.84]))) / 2
    is_count = grid.step == 1 or (grid.origin == 0 and 0 <= values[0] < 1.5 * grid.step)
    return grid if spread <= (COUNT_SPREAD if is_count else COARSE_SPREAD) * grid.step else None


def _fits(grid: Grid, values: Floats) -> bool:
    """Whether the values are on the grid, to the precision of float32."""
    close = np.allclose(grid.nearest(values), values, rtol=2e-7, atol=1e-6 * grid.step)
    return close and bool(grid.holds(values).all())


def origin_of(value: float, step: float) -> float:
    """The origin nearest to zero of the grid that passes through a value."""
    if Grid(step, 0.0).holds(np.asarray(value)):
        return 0.0
    return float(f"{value % step:.12g}")


def has_mass_at_zero(values: Floats, counts: Floats) -> bool:
    """Whether zero is the smallest value, and frequent enough to be a bound."""
    return bool(counts.sum() >= MIN_ROWS and values[0] == 0 and counts[0] >= MIN_PILE)


def guess_masses(values: Floats, counts: Floats, grid: Grid | None) -> Floats:
    """Values that pile up at an end of the range, or are very frequent inside it."""
    if counts.sum() < MIN_ROWS or len(values) == 1:
        return values[:0]
    order = np.argsort(-counts, kind="stable")[:MAX_MASSES]
    remaining = counts.sum() - np.cumsum(counts[order]) + counts[order]
    frequent = (counts[order] >= MIN_SHARE * remaining) & (counts[order] >= MIN_TIES)
    found = np.zeros(len(values), dtype=bool)
    found[order] = np.logical_and.accumulate(frequent)
    if grid is None and len(values) <= MAX_MASSES:
        return values[counts > 1]
    if grid is None:
        piled = counts[[0, -1]] >= 3 * np.array(
            [np.median(counts[1:11]), np.median(counts[-11:-1])]
        )
    else:
        # Every cell is a mass already. It needs room only if it towers over its neighbours,
        # or ends the range abruptly.
        padded = np.pad(counts, 1)
        found &= (counts >= 3 * np.maximum(padded[:-2], padded[2:])) & (len(values) >= 10)
        piled = counts[[0, -1]] >= 0.5 * counts[[1, -2]]
    found[[0, -1]] |= piled & (counts[[0, -1]] >= MIN_PILE)
    return values[found]


class Normality(NamedTuple):
    """Measures a map of the ordinary values by their squared correlation with normal scores.

    Unlike a likelihood, that gains nothing from stretching the axis around a tied value.
    """

    y: Floats  # a few hundred values stand for all, the extremes among them
    shares: Floats
    scores: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats, masses: Floats) -> Self | None:
        ordinary, scores, _ = normal_scores(values, weights / weights.sum(), masses)
        if (n := ordinary.sum()) < MIN_WARP_VALUES:
            return None
        levels = np.cumsum(weights[ordinary] / weights[ordinary].sum())
        picks = np.searchsorted(levels, ndtr(np.linspace(-5.5, 5.5, 256))).clip(max=n - 1)
        picks = np.unique(np.concatenate([[0, n - 1], picks]))
        shares, scores = np.diff(levels[picks], prepend=0.0), scores[ordinary][picks]
        return cls(values[ordinary][picks], shares, scores - shares @ scores)

    def __call__(self, mapped: Floats) -> Floats:
        shares, scores, centred = (
            self.shares,
            self.scores,
            mapped - (mapped @ self.shares)[..., None],
        )
        return (centred @ (shares * scores)) ** 2 / (centred**2 @ shares) / (shares @ scores**2)


def best_warp(
    values: Floats, weights: Floats, masses: Floats, grid: Grid | None
) -> tuple[Warp | None, bool]:
    """The mildest warp that makes the values about as Gaussian as any, and whether it pays."""
    if (normality := Normality.of(values, weights, masses)) is None:
        return None, False
    ends, y, ordinary = values[[0, -1]], normality.y, ~np.isin(values, masses)
    values, weights = values[ordinary], weights[ordinary]
    spread = values[3 * len(values) // 4] - values[len(values) // 4]
    widths = spread * 2.0 ** np.arange(2, -30, -1)[:, None]
    widths = widths[widths[:, 0] >= (0 if grid is None else grid.step / 2)]
    inside = _quantiles(values, weights, np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
    centres = np.hstack([y[0] - 2 * widths, inside + 0 * widths, y[-1] + 2 * widths])
    fits = normality(np.arcsinh((y - centres[..., None]) / widths[..., None]))
    row = np.argmax(fits.max(axis=1) >= fits.max() - NORMALITY_TOLERANCE)
    centre, width = float(centres[row, fits[row].argmax()]), float(widths[row, 0])
    gain = fits[row].max() - normality((y - y[0]) / (y[-1] - y[0]))
    warp = Warp(centre, width, *((ends - centre) / width).tolist())
    # A mass far from the other values, such as a code of -999, would squeeze them together.
    remote = ends[1] - ends[0] > 3 * (values[-1] - values[0])
    return warp, bool(remote or gain >= MIN_WARP_GAIN + 2 / len(values))


def helps_regression(warp: Warp, y: Floats, regression: Regression) -> bool:
    """Whether Gaussian errors fit better on the warped scale, as Box and Cox would ask.

    A distant segment that a feature tells apart makes y look skewed, but needs no warp.
    """
    rows, errors = regression(np.column_stack([y / warp.width, warp(y)]))
    gain = np.log(errors[0] / errors[1]) / 2 + np.mean(warp.log_slope(y[rows])) + np.log(warp.width)
    return not gain < 0


def guess_bound(values: Floats, weights: Floats, side: int) -> float | None:
    """A natural bound that all values respect, and come so close to that a tail would cross it."""
    if len(values) < MIN_ROWS or (side > 0 and values[0] < 0 < values[-1]):
        return None
    end, inner = _quantiles(values, weights, np.array([0.0, 0.1] if side < 0 else [1.0, 0.9]))
    near = (at for at in NATURAL_BOUNDS[side] if 0 < side * (at - end) < side * (end - inner))
    return next((at for at in near if at == 0 or abs(at - end) < abs(end - inner) / 10), None)


def with_bound(
    warp: Warp, at: float, side: int, hard: bool, values: Floats, weights: Floats, masses: Floats
) -> Warp:
    """The warp with one more bound, as wide as makes the values most Gaussian."""
    inner, at = (
        values[side * (at - values) > 0],
        float(replace(warp, centre=0.0, width=1.0).standardised(np.asarray(at))),
    )
    weights_inside = weights[np.isin(values, inner)]
    distances = side * (at - replace(warp, centre=0.0, width=1.0).standardised(inner))
    least, near, tenth, median = _quantiles(
        distances, weights_inside, np.array([0, 0.01, 0.1, 0.5])
    )
    narrowest = max(min(near, tenth - least), median / 1e6) / 2

    def bounded(width: float) -> Warp:
        result = replace(warp, bounds=(*warp.bounds, Bound(at, side, width, least / width, hard)))
        if warp.low == warp.high:
            return result
        low, high = result.standardised(inner[[0, -1]]).tolist()
        return replace(result, low=min(low, warp.low), high=max(high, warp.high))

    warps = [bounded(float(width)) for width in np.geomspace(narrowest, median, BOUND_WIDTHS)]
    if (normality := Normality.of(inner, weights_inside, masses)) is None:
        return warps[0]
    fits = normality(np.array([each(normality.y) for each in warps]))
    return warps[np.argmax(fits >= fits.max() - BOUND_TOLERANCE)]


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
