"""Many roots at once, each converging on its own.

All arrays have shape (G, n), with one increasing function for each column. `residual(x, goal,
columns)` gives the function minus the goal, and the slope, for those columns (None for all).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats
from condflow.numerics.quadrature import Index

MAX_STEPS, MAX_ROUGH_STEPS = 200, 8
NEAR = 1e-5  # from a residual below this, one Newton step can be trusted unseen
EXACT = 1e-10
ROUGHLY_NEAR = 2e-3  # from here, one step reaches the limit of single precision
SLOPE_NOISE = 1e-6  # relative, in single precision

Residual = Callable[[Floats, Floats, Index | None], tuple[Floats, Floats]]
Mask = NDArray[np.bool_]


class Probe(NamedTuple):
    """The last point that was tried, its slope, and the step back to the root from there."""

    x: Floats
    slope: Floats
    step: Floats


def invert(residual: Residual, goal: Floats, low: Floats, high: Floats, x: Floats) -> Floats:
    """Where the functions reach `goal`: Newton's method from x, kept inside a bracket."""

    def arrives(size: Floats, previous: Floats) -> Mask:
        # Quadratic convergence predicts a next residual of size^3 / previous^2.
        return (size < NEAR) & (size * (size / previous) ** 2 < EXACT)

    probe = _search(residual, goal, low, high, x, arrives, MAX_STEPS)
    return probe.x - probe.step


def approach(residual: Residual, goal: Floats, low: Floats, high: Floats, x: Floats) -> Probe:
    """As far as `invert` gets in single precision, for `polish` to finish."""
    return _search(
        residual, goal, low, high, x, lambda size, _: size < ROUGHLY_NEAR, MAX_ROUGH_STEPS
    )


def polish(residual: Residual, goal: Floats, rough: Probe) -> tuple[Floats, Mask]:
    """One more Newton step, and where it is as exact as `invert` would be."""
    x = rough.x - rough.step
    gap, slope = residual(x, goal, None)
    step = gap / slope
    bend = (np.abs(rough.slope / slope - 1) + SLOPE_NOISE) / np.abs(rough.step)
    return x - step, (np.abs(gap) < NEAR) & (np.abs(gap * step) * bend < EXACT)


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
    arrives: Callable[[Floats, Floats], Mask],
    max_steps: int,
) -> Probe:
    """`arrives(size, previous)` tells from the last two residuals whether one more step will do."""
    found = np.empty((3, *x.shape))
    places: Index | slice = slice(None)
    columns, active, arrived = None, low < high, np.zeros(x.shape, dtype=bool)
    previous = slope = step = np.full_like(x, np.nan)

    def store() -> None:
        for kept, now in zip(found, (x, slope, np.where(arrived, step, 0)), strict=True):
            kept.reshape(-1)[places] = now.reshape(-1)

    for _ in range(max_steps):
        if not (n_active := np.count_nonzero(active)):
            break
        if n_active < active.size // 2 and active.size > 256:
            store()
            left = np.flatnonzero(active)
            places = left if isinstance(places, slice) else places[left]
            columns = places % found.shape[2]
            x, goal, low, high, previous = (
                np.broadcast_to(part, x.shape).take(left)[None]
                for part in (x, goal, low, high, previous)
            )
            active, arrived = np.ones(x.shape, dtype=bool), np.zeros(x.shape, dtype=bool)

        gap, slope = residual(x, goal, columns)
        size, step = np.abs(gap), gap / slope
        low, high = np.where(gap < 0, x, low), np.where(gap > 0, x, high)
        following = x - step
        trusted = (low <= following) & (following <= high) & ~(size > 0.7 * previous)
        if (halved := active & ~trusted).any():
            following[halved] = _midpoint(low[halved], high[halved])
        active &= size > EXACT
        arrived |= active & trusted & arrives(size, previous)
        active &= ~arrived & (following != x)
        x = np.where(active, following, x)
        previous = np.where(trusted, size, np.nan)
    store()
    return Probe(*found)
