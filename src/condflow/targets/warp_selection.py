"""Chooses the warp of one target: a log-like scale, and how far it is stretched near its bounds.

Each function takes the distinct values, ascending, with their weights.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from condflow.numerics.arrays import Floats
from condflow.numerics.thread_limits import one_blas_thread
from condflow.targets.axis import Grid
from condflow.targets.axis_layout import normal_scores
from condflow.targets.inference import quantiles
from condflow.targets.warps import Bound, Warp

MIN_WARP_VALUES = 10
# These three are in the squared correlation with normal scores.
MIN_WARP_GAIN = 0.06
NORMALITY_TOLERANCE = 0.002  # within which a milder warp counts as no worse
BOUND_TOLERANCE = 0.01  # the same for a narrower bound
BOUND_WIDTHS = 12  # that are tried

# For columns of targets: the rows that it looks at, and each column's mean squared error.
Regression = Callable[[Floats], tuple[np.ndarray, Floats]]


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
        shares, scores = self.shares, self.scores
        centred = mapped - (mapped @ shares)[..., None]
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
    inside = quantiles(values, weights, np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]))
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
    with one_blas_thread():  # on so small a problem, threads only wait for each other
        rows, errors = regression(np.column_stack([y / warp.width, warp(y)]))
    gain = np.log(errors[0] / errors[1]) / 2 + np.mean(warp.log_slope(y[rows])) + np.log(warp.width)
    return not gain < 0


def with_bound(
    warp: Warp, at: float, side: int, hard: bool, values: Floats, weights: Floats, masses: Floats
) -> Warp:
    """The warp with one more bound: the narrowest that makes the values about as normal as any."""
    inside = side * (at - values) > 0
    if not inside.any():
        return warp
    values, weights = values[inside], weights[inside]
    # The new bound acts on what the earlier ones give.
    at = float(warp.stretched(np.asarray(at)))
    distances = side * (at - warp.stretched(values))
    least, near, tenth, median = quantiles(distances, weights, np.array([0, 0.01, 0.1, 0.5]))
    # A narrower one would leave a step in the latent density, which a network smooths over.
    narrowest = max(min(near, tenth - least), median / 1e6) / 2
    warps = [
        warp.with_bound(Bound(at, side, width, float(least / width), hard), values[[0, -1]])
        for width in np.geomspace(narrowest, median, BOUND_WIDTHS).tolist()
    ]
    if (normality := Normality.of(values, weights, masses)) is None:
        return warps[0]
    fits = normality(np.array([each(normality.y) for each in warps]))
    return warps[np.argmax(fits >= fits.max() - BOUND_TOLERANCE)]
