"""Many roots at once, each converging on its own."""

from collections.abc import Callable

import numpy as np

from condflow.numerics.arrays import Floats
from condflow.numerics.quadrature import Index

MAX_STEPS = 200
NEAR = 1e-5  # from a residual below this, one Newton step can be trusted unseen
EXACT = 1e-10

Residual = Callable[[Floats, Floats, Index | None], tuple[Floats, Floats]]


def _midpoint(low: Floats, high: Floats) -> Floats:
    """Halves a narrow bracket, and the orders of magnitude of a wide one."""
    wide = high - low > 1 + np.minimum(np.abs(low), np.abs(high))
    return np.where(wide, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), low / 2 + high / 2)


def invert(residual: Residual, goal: Floats, low: Floats, high: Floats, x: Floats) -> Floats:
    """Where increasing functions reach `goal`: Newton's method from x, kept inside a bracket.

    All arrays have shape (G, n), with one function for each column. `residual(x, goal, columns)`
    gives the function minus the goal, and the slope, for those columns (None for all).
    """
    roots = x.copy()
    places, columns = np.arange(x.size).reshape(x.shape), None
    active, previous = low < high, np.full(x.shape, np.nan)
    for _ in range(MAX_STEPS):
        n_active = np.count_nonzero(active)
        if not n_active:
            break
        if n_active < active.size // 2 and active.size > 256:
            roots.flat[places] = x
            x, goal, low, high, previous = np.stack([x, goal, low, high, previous])[:, None, active]
            places, active = places[None, active], np.ones(x.shape, dtype=bool)
            columns = places[0] % roots.shape[1]

        gap, slope = residual(x, goal, columns)
        size = np.abs(gap)
        low, high = np.where(gap < 0, x, low), np.where(gap > 0, x, high)
        following = x - gap / slope
        trusted = (low <= following) & (following <= high) & ~(size > 0.7 * previous)
        if (halved := active & ~trusted).any():
            following[halved] = _midpoint(low[halved], high[halved])
        # Quadratic convergence predicts a next residual of size^3 / previous^2.
        arrived = trusted & (size < NEAR) & (size * (size / previous) ** 2 < EXACT)
        active &= size > EXACT
        arrived |= following == x
        x = np.where(active, following, x)
        active &= ~arrived
        previous = np.where(trusted, size, np.nan)
    roots.flat[places] = x
    return roots
