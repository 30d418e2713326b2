"""Adaptive integration of many functions at once, each refined on its own."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from condflow.numerics.arrays import Floats, Index
from condflow.numerics.parallel import BLOCK, slices

TOLERANCE = 5e-6  # for each panel's error estimate, as a share of the integral of |f|
MAX_DEPTH = 48
MIN_FILLED = 0.85  # if a smaller share of the panels has any length, the empty ones are dropped
NODES_AT_ONCE = 4 * BLOCK
MAX_PANELS = 512  # a function with more panels left to split is noisy, and is not refined further

# The 7-point Kronrod extension of the 4-point Lobatto rule, on [0, 1]. Unlike a Gauss rule it
# sees a jump next to an end. The ends are moved just inside, so that a jump on one does not count.
_HALF = np.array([1 - 1e-9, (2 / 3) ** 0.5, 5**-0.5])
NODES = (1 + np.concatenate([-_HALF, [0.0], _HALF[::-1]])).reshape(-1, 1, 1) / 2
_KRONROD = np.array([77, 432, 625, 672, 625, 432, 77]) / 2940
# Further rules give the coefficients of the orthonormal polynomials of degree 3 to 6.
_ROOTS = np.sqrt(_KRONROD)[:, None]
_BASIS = np.linalg.qr(_ROOTS * np.vander(NODES.ravel() - 0.5, increasing=True))[0]
_RULES = np.vstack([_KRONROD, (_ROOTS * _BASIS).T[3:]])


class Panels(NamedTuple):
    """Estimates for P panels of each of m functions, of shape (P, m)."""

    integral: Floats
    error: Floats


Measure = Callable[[Floats, Floats, Index], Panels]


def apply_rule(values: Floats) -> Panels:
    """The mean over each panel of a function with these values at `NODES`."""
    results = (_RULES @ values.reshape(len(NODES), -1)).reshape(-1, *values.shape[1:])
    # Coefficients go in pairs, since one alone may vanish by chance. The faster they decay, the
    # smoother the function, and the further the rule's error lies below the last of them.
    sizes = np.abs(results[1:])
    earlier, last = sizes[0] + sizes[1], sizes[2] + sizes[3]
    return Panels(results[0], last * np.fmin(last / earlier, 1.0))


def integrate(
    measure: Measure,
    edges: Floats,
    columns: Index,
    *,
    width: int = 1,
    scale: Floats | float = 0.0,
    tolerance: Floats | float = TOLERANCE,
    split: Callable[[Floats, Floats, Index], Floats] = lambda low, high, _: (low + high) / 2,
) -> tuple[Floats, Floats]:
    """Integrals over the panels between `edges` (P + 1, m), and the magnitude of each.

    `measure(low, high, columns)` estimates panels of shape (P, m). Panels are split until their
    errors are small beside their function's magnitude, which starts at `scale`. `width` is how
    many numbers `measure` works on for each node.
    """
    n = len(columns)
    low, high, owners = edges[:-1], edges[1:], np.arange(n)
    if np.count_nonzero(filled := low < high) < MIN_FILLED * low.size:
        low, high, owners = low[filled][None], high[filled][None], np.nonzero(filled)[1]
    total, magnitude = np.zeros(n), np.zeros(n) + scale
    for depth in range(MAX_DEPTH + 1 if len(owners) else 0):
        parts = slices(len(owners), NODES_AT_ONCE // (len(NODES) * len(low) * width))
        blocks = [measure(low[:, at], high[:, at], columns[owners[at]]) for at in parts]
        integral, error = np.concatenate(blocks, axis=-1)
        size = np.fmax(np.abs(integral) - error, 0.0)  # a bad panel must not loosen the tolerance
        allowed = tolerance * (magnitude + np.bincount(owners, size.sum(axis=0), n))
        rough = error > allowed[owners]
        crowded = np.bincount(owners, rough.sum(axis=0), n) > MAX_PANELS
        rough &= ~crowded[owners] & (depth < MAX_DEPTH)
        total += np.bincount(owners, np.where(rough, 0.0, integral).sum(axis=0), n)
        magnitude += np.bincount(owners, np.where(rough, 0.0, size).sum(axis=0), n)
        if not rough.any():
            break
        low, high, owners = low[rough], high[rough], owners[np.nonzero(rough)[1]]
        middle = split(low, high, columns[owners])
        low, high = np.stack([low, middle]), np.stack([middle, high])
    return total, magnitude


@cache
def sobol_points(size: int, dimensions: int) -> Floats:
    """Fixed Sobol points in the unit cube. Each coordinate takes each (i + 0.5) / size once."""
    from scipy.stats import qmc

    points = (np.floor(qmc.Sobol(dimensions, rng=0).random(size) * size) + 0.5) / size
    points.flags.writeable = False
    return points
