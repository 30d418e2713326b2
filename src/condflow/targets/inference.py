"""Recognises a grid, masses and bounds in the values of one target.

Each function takes the distinct values, ascending, with how often each occurs. The rules hardly
depend on the unit or the origin, so that a rescaled target gets the same model.
"""

import numpy as np

from condflow.numerics.arrays import Floats
from condflow.targets.axis import Grid

MIN_ROWS = 50  # ties among fewer rows prove nothing
MIN_PILE = 5  # rows at the smallest or largest value
MIN_SHARE = 0.04  # of the rows that no other mass holds, for a mass inside the range
MAX_MASSES = 12
MIN_TIES = 20  # rows beside those of the commonest value, for a mass inside the range or a grid
MIN_GRID_VALUES = 6
NATURAL_BOUNDS = {-1: (0.0,), 1: (0.0, 1.0, 100.0)}  # of amounts, shares and percentages
COARSE_SPREAD, COUNT_SPREAD = 40, 300  # the widest spread, in steps, of a guessed grid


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
    spread = np.ptp(quantiles(values, rest, np.array([0.16, 0.84]))) / 2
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


def guess_bound(values: Floats, weights: Floats, side: int) -> float | None:
    """A natural bound that all values respect, and come so close to that a tail would cross it."""
    if len(values) < MIN_ROWS or (side > 0 and values[0] < 0 < values[-1]):
        return None
    levels = np.array([0.0, 0.02, 0.1, 0.2])
    ends = quantiles(values, weights, levels if side < 0 else 1 - levels)
    for at in NATURAL_BOUNDS[side]:
        last, fiftieth, tenth, fifth = side * (at - ends)
        # A long tail may end just short of 1 or 100 by chance, so there many values must be near.
        if 0 < 2 * last < tenth and (at == 0 or (10 * last < tenth and 2 * fiftieth < fifth)):
            return at
    return None


def quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
