"""Lays out the latent axis of one target: its warp, the gaps of its masses, and its scale."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from condflow.numerics.arrays import Floats, normal_logpdf
from condflow.targets.axis import Axis, Grid
from condflow.targets.warps import Warp

_NARROWEST = 0.05  # gap, in standard deviations
_MARGIN = 3.0  # how much further the gap of a cap or a floor reaches, in standard deviations


def linear_warp(values: Floats, weights: Floats) -> Warp:
    """A warp that only brings the values to a size at which sums are safe."""
    centre = float(values[np.argmax(weights)])
    narrow = 1e-6 * (abs(centre) or 1.0)
    return Warp(centre, float(values[-1] - values[0]) or narrow)


def normal_scores(
    values: Floats, shares: Floats, masses: Floats
) -> tuple[NDArray[np.bool_], Floats, Floats]:
    """Where the values would lie on a standard normal axis, which the latent one imitates.

    Gives which values are no masses, their scores with the masses' gaps taken out, and the width
    of each gap.
    """
    levels = np.concatenate([[0.0], np.cumsum(shares)]).clip(1e-12, 1 - 1e-12)
    low, high = (ndtri(levels[np.searchsorted(values, masses, side)]) for side in ("left", "right"))
    # A mass at an end reaches to infinity. Its gap is the part that is centred on its mean.
    share = np.maximum(ndtr(high) - ndtr(low), 1e-12)
    mean = ((np.exp(normal_logpdf(low)) - np.exp(normal_logpdf(high))) / share).clip(low, high)
    widths = 2 * np.minimum(high - mean, mean - low)
    jumps = np.concatenate([[0.0], np.cumsum(widths)])[np.searchsorted(masses, values)]
    return ~np.isin(values, masses), ndtri((levels[:-1] + levels[1:]) / 2) - jumps, widths


def lay_out(
    values: Floats,
    weights: Floats,
    warp: Warp,
    grid: Grid | None,
    masses: Floats,
    bounds: tuple[float, float],
) -> Axis:
    """The axis on which the distinct `values` have a mean of about 0 and a spread of about 1.

    `masses` is ascending, and includes the `bounds` that hold one.
    """
    shares, warped = weights / weights.sum(), warp(values)
    ordinary, scores, widths = normal_scores(values, shares, masses)
    # The length of one normal score. If all values are masses, the gaps dwarf what lies between.
    unit = _moments(warped, shares)[1] * (1 if ordinary.any() else 10) or 1.0
    own, normal = (_moments(part[ordinary], shares[ordinary])[1] for part in (warped, scores))
    if normal > 1e-3:
        unit = max(unit, own / normal)
    cells = 0 if grid is None else warp(masses + grid.step / 2) - warp(masses - grid.step / 2)
    gaps = np.maximum(unit * widths - cells, unit * _NARROWEST)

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
    low, high = np.where(np.isin(bounds, masses), [-np.inf, np.inf], bounds).tolist()
    return Axis(warp, scale, masses, offsets, (reach[0], reach[1]), grid, (low, high))


def _moments(points: Floats, weights: Floats) -> tuple[float, float]:
    if not len(points):
        return 0.0, 0.0
    mean = np.average(points, weights=weights)
    return float(mean), float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))
