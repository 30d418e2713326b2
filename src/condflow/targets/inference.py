"""Recognises a grid, masses and skew in the values of one target.

Each function takes the distinct values, ascending, with how often each occurs. The rules hardly
depend on the unit or the origin, so that a rescaled target gets the same model.
"""

import numpy as np
from scipy.special import ndtr

from condflow.numerics.arrays import Floats
from condflow.targets.axis import Grid, Warp
from condflow.targets.axis_layout import normal_scores

MIN_ROWS = 50  # ties among fewer rows prove nothing
MIN_PILE = 5  # rows at the smallest or largest value
MIN_SHARE = 0.04  # of the rows that no other mass holds, for a mass inside the range
MAX_MASSES = 12
COARSE_SPREAD, COUNT_SPREAD = 40, 300  # the widest spread, in steps, of a guessed grid
MIN_WARP_GAIN = 0.06  # in the squared correlation with normal scores


def guess_grid(values: Floats, counts: Floats) -> Grid | None:
    """A guessed grid rules values out, so it takes many ties beside those of the mode."""
    others = counts.sum() - counts.max(initial=0)
    if counts.sum() < MIN_ROWS or others < max(20, 2 * len(values)):
        return None
    extent, gaps = values[-1] - values[0], np.diff(values)
    smallest = gaps[gaps > 1e-12 * extent].min()  # 0.1 + 0.2 and 0.3 are one value
    step = float(extent / np.rint(gaps / smallest).sum())
    grids = (Grid(size, origin_of(values[0], size)) for size in (float(f"{step:.5g}"), step))
    grid = next((grid for grid in grids if _fits(grid, values)), None)
    if grid is None:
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
    frequent = (counts[order] >= MIN_SHARE * remaining) & (counts[order] >= 4 * MIN_PILE)
    found = np.zeros(len(values), dtype=bool)
    found[order] = np.logical_and.accumulate(frequent)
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


def best_warp(
    values: Floats, weights: Floats, masses: Floats, grid: Grid | None
) -> tuple[Warp | None, bool]:
    """The mildest warp that makes the values about as Gaussian as any, and whether it pays.

    The measure is the correlation with normal scores. Unlike a likelihood, it gains nothing from
    stretching the axis around a tied value.
    """
    ends = values[[0, -1]]
    ordinary, scores, _ = normal_scores(values, weights / weights.sum(), masses)
    values, weights = values[ordinary], weights[ordinary]
    if len(values) < 10:
        return None, False
    # A few hundred values stand for all, the extremes among them.
    levels = np.cumsum(weights / weights.sum())
    picks = np.searchsorted(levels, ndtr(np.linspace(-5.5, 5.5, 256))).clip(max=len(values) - 1)
    picks = np.unique(np.concatenate([[0, len(values) - 1], picks]))
    y, share, scores = values[picks], np.diff(levels[picks], prepend=0.0), scores[ordinary][picks]
    scores -= share @ scores

    def normality(warped: Floats) -> Floats:
        centred = warped - (warped @ share)[..., None]
        return (centred @ (share * scores)) ** 2 / (centred**2 @ share) / (share @ scores**2)

    spread = values[3 * len(values) // 4] - values[len(values) // 4]
    widths = spread * 2.0 ** np.arange(2, -30, -1)[:, None]
    widths = widths[widths[:, 0] >= (0 if grid is None else grid.step / 2)]
    inside = _quantiles(values, weights, np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
    centres = np.hstack([y[0] - 2 * widths, inside + 0 * widths, y[-1] + 2 * widths])
    fits = normality(np.arcsinh((y - centres[..., None]) / widths[..., None]))
    row = np.argmax(fits.max(axis=1) >= fits.max() - 0.002)
    centre, width = float(centres[row, fits[row].argmax()]), float(widths[row, 0])
    gain = fits[row].max() - normality((y - y[0]) / (y[-1] - y[0]))
    warp = Warp(centre, width, *((ends - centre) / width).tolist())
    # A mass far from the other values, such as a code of -999, would squeeze them together.
    remote = ends[1] - ends[0] > 3 * (values[-1] - values[0])
    return warp, bool(remote or gain >= MIN_WARP_GAIN + 2 / len(values))


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
