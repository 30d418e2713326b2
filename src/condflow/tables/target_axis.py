"""Lays out the latent axis of one target: its warp, the gaps of its masses, and its scale."""

import numpy as np

from condflow.densities.axis import Axis, Grid, Warp
from condflow.numerics.arrays import Floats, normal_logpdf

_GAP_LIMITS = 0.05, 3.0  # in standard deviations
_MARGIN = 3.0  # how much further the gap of a cap or a floor reaches, in standard deviations


def linear_warp(values: Floats, weights: Floats) -> Warp:
    """A warp that only brings the values to a size at which sums are safe."""
    centre = float(values[np.argmax(weights)])
    narrow = 1e-6 * (abs(centre) or 1.0)
    return Warp(centre, float(values[-1] - values[0]) or narrow)


def lay_out(
    values: Floats,
    weights: Floats,
    warp: Warp,
    grid: Grid | None,
    masses: Floats,
    bounds: tuple[float, float],
) -> Axis:
    """The axis on which the distinct `values` have a mean of about 0 and a spread of about 1.

    `masses` is ascending, and includes the `bounds` that are finite.
    """
    shares, warped = weights / weights.sum(), warp(values)
    ordinary = ~np.isin(values, masses)
    spread = max(_moments(warped, shares)[1], _moments(warped[ordinary], shares[ordinary])[1]) or 1

    # A gap is as wide as its mass would be at the density around it, which keeps the latent
    # density smooth.
    gaps = np.empty(len(masses))
    for i, mass in enumerate(masses):
        distances = (warped[ordinary] - warp(mass)) / (0.25 * spread)
        density = shares[ordinary] @ np.exp(normal_logpdf(distances)) / (0.25 * spread)
        cell = 0 if grid is None else warp(mass + grid.step / 2) - warp(mass - grid.step / 2)
        gaps[i] = shares[values == mass].sum() / (density + 1e-9 / spread) - cell
    gaps = gaps.clip(*np.multiply(_GAP_LIMITS, spread))

    jumps = np.concatenate([[0.0], np.cumsum(gaps)])
    before, after = (jumps[np.searchsorted(masses, values, side)] for side in ("left", "right"))
    centre, scale = _moments(warped + (before + after) / 2, shares)
    scale = float(np.sqrt(scale**2 + shares @ (after - before) ** 2 / 12)) or 1.0
    offsets = (jumps - centre) / scale

    reach = [-np.inf, np.inf]
    for end, sign in ((0, -1), (-1, 1)):
        if len(masses) and sign * masses[end] >= sign * values[end]:
            half_cell = 0 if grid is None else sign * grid.step / 2
            reach[end] = float(warp(masses[end] + half_cell) / scale + offsets[end])
            offsets[end] += sign * (np.inf if masses[end] == bounds[end] else _MARGIN)
    return Axis(warp, scale, masses, offsets, (reach[0], reach[1]), grid)


def _moments(points: Floats, weights: Floats) -> tuple[float, float]:
    if not len(points):
        return 0.0, 0.0
    mean = np.average(points, weights=weights)
    return float(mean), float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))
