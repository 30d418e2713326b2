"""The quantile search behind `ppf`: Newton's method on the CDF, safeguarded by bisection.

Many roots are found at once, and each stops when it has converged. The caller supplies the
CDF and a bracket, as `MemberMixture.quantile` does for a fitted network.

All arrays have shape (G, n), with one increasing function for each column. `residual(x, goal,
columns)` gives the function minus the goal, and the slope, for those columns (None for all).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats, Index

MAX_STEPS, MAX_ROUGH_STEPS = 200, 8
NEAR = 1e-5  # from a residual below this, one Newton step needs no check
EXACT = 1e-10  # a residual below this has converged
ROUGHLY_NEAR = 2e-3  # from here, one step reaches the limit of single precision
SLOPE_NOISE = 1e-6  # relative, in single precision
MIN_PROGRESS = 0.7  # bisect unless a step shrank the residual to this share
MIN_COMPACTED = 256  # below this many values, dropping the converged ones does not pay

Residual = Callable[[Floats, Floats, Index | None], tuple[Floats, Floats]]
Mask = NDArray[np.bool_]


class Probe(NamedTuple):
    """The last point that was tried, its slope, and the step back to the root from there."""

    x: Floats
    slope: Floats
    step: Floats


def invert(residual: Residual, goal: Floats, low: Floats, high: Floats, x: Floats) -> Floats:
    """Where the functions reach `goal`: Newton's method from x, kept inside a bracket."""

    def converges(size: Floats, previous: Floats) -> Mask:
        # Quadratic convergence predicts a next residual of size^3 / previous^2.
        return (size < NEAR) & (size * (size / previous) ** 2 < EXACT)

    probe = _search(residual, goal, low, high, x, converges, MAX_STEPS)
    return probe.x - probe.step


def approach(residual: Residual, goal: Floats, low: Floats, high: Floats, x: Floats) -> Probe:
    """A search to the accuracy of single precision, which `polish` finishes."""
    return _search(
        residual, goal, low, high, x, lambda size, _: size < ROUGHLY_NEAR, MAX_ROUGH_STEPS
    )


def polish(residual: Residual, goal: Floats, rough: Probe) -> tuple[Floats, Mask]:
    """One more Newton step, and a mask of the values that are now as exact as `invert`."""
    x = rough.x - rough.step
    gap, slope = residual(x, goal, None)
    step = gap / slope
    curvature = (np.abs(rough.slope / slope - 1) + SLOPE_NOISE) / np.abs(rough.step)
    return x - step, (np.abs(gap) < NEAR) & (np.abs(gap * step) * curvature < EXACT)


def _midpoint(low: Floats, high: Floats) -> Floats:
    """Halves a narrow bracket, and the orders of magnitude of a wide one."""
    wide = high - low > 1 + np.minimum(np.abs(low), np.abs(high))
    return np.where(wide, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), low / 2 + high / 2)


def _search(
    residual: Residual,
    goal: Floats,
    low: Floats,
    high: Floats,
    x: Floats,
    converges: Callable[[Floats, Floats], Mask],
    max_steps: int,
) -> Probe:
    """`converges(size, previous)` tells from the last two residuals if one more step will do."""
    found = np.empty((3, *x.shape))
    places: Index | slice = slice(None)
    columns, active, converged = None, low < high, np.zeros(x.shape, dtype=bool)
    previous = slope = step = np.full_like(x, np.nan)

    def store() -> None:
        for kept, now in zip(found, (x, slope, np.where(converged, step, 0)), strict=True):
            kept.reshape(-1)[places] = now.reshape(-1)

    for _ in range(max_steps):
        if not (n_active := np.count_nonzero(active)):
            break
        if n_active < active.size // 2 and active.size > MIN_COMPACTED:
            store()
            left = np.flatnonzero(active)
            places = left if isinstance(places, slice) else places[left]
            columns = places % found.shape[2]
            x, goal, low, high, previous = (
                np.broadcast_to(part, x.shape).take(left)[None]
                for part in (x, goal, low, high, previous)
            )
            active, converged = np.ones(x.shape, dtype=bool), np.zeros(x.shape, dtype=bool)

        gap, slope = residual(x, goal, columns)
        size, step = np.abs(gap), gap / slope
        low, high = np.where(gap < 0, x, low), np.where(gap > 0, x, high)
        following = x - step
        trusted = (low <= following) & (following <= high) & ~(size > MIN_PROGRESS * previous)
        if (halved := active & ~trusted).any():
            following[halved] = _midpoint(low[halved], high[halved])
        active &= size > EXACT
        converged |= active & trusted & converges(size, previous)
        active &= ~converged & (following != x)
        x = np.where(active, following, x)
        previous = np.where(trusted, size, np.nan)
    store()
    return Probe(*found)
