"""The joint distribution of two targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from scipy.ndimage import gaussian_filter

from condflow.distribution.distribution import Distribution
from condflow.evaluation.formatting import percent
from condflow.numerics.arrays import Floats
from condflow.plots.canvas import DOTS, axes_for, bands, few_rows, label, legend
from condflow.plots.extent import Extent, Limits, one_target, outcomes_of

POINTS = 160  # along each axis
FEW_POINTS = 10
DRAWS, CELLS = 40_000, 60
WIDENING, MAX_WIDENINGS = 0.15, 12


def contours(
    dist: Distribution,
    y: Any = None,
    *,
    levels: Sequence[float] = (0.5, 0.8, 0.95),
    targets: Sequence[int | str] = (0, 1),
    limits: tuple[Limits, Limits] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The smallest regions that hold each of `levels`, for one row, with the points `y` on top.

    `targets` names the horizontal and the vertical one. With further targets, a grid or a point
    mass, the regions are made of cells, and come from fixed draws.
    """
    if len(dist) != 1:
        raise ValueError(
            f"Contours show one row, not {len(dist):,}. Choose it, as in dist[0], or draw the "
            "whole population, dist.pool()."
        )
    if dist.n_targets < 2:
        raise ValueError("Contours need two targets. For one, there is `density`.")
    margins = [one_target(dist, target) for target in targets]
    pair = [dist.names.index(margin.names[0]) for margin in margins]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"targets must be two different targets, not {targets}.")
    widest_first, colours = bands(levels)
    points = np.zeros((0, 2)) if y is None else outcomes_of(dist, y)[:, pair]
    reach = [np.ravel(margin.interval((1 + widest_first[0]) / 2)) for margin in margins]
    few = len(points) <= FEW_POINTS  # only then must the limits hold every point
    also = np.c_[reach, points.T] if few else np.array(reach)
    across, up = map(Extent.of, margins, limits or (None, None), also)

    ax = axes_for(ax)
    if dist.n_targets == 2 and not any(e.step or len(e.atoms) for e in (across, up)):
        floors = dist[np.zeros(len(colours), dtype=int)].hdr(widest_first).log_density

        def on_grid(across: Extent, up: Extent) -> tuple[Floats, Floats]:
            grid = np.stack(np.meshgrid(across.edges(POINTS), up.edges(POINTS)), axis=-1)
            return grid, dist.logpdf(grid[..., None, pair])[..., 0].clip(min=-1e6)

        if limits is None:  # the draws find the region's islands, however far away
            draws = dist.sample(DRAWS // 10, random_state=0)
            held = draws[dist.logpdf(draws) >= floors[0]][:, pair]
            across, up = map(Extent.of, margins, (None, None), np.c_[also, held.T])
        grid, logpdf = on_grid(across, up)
        for _ in range(0 if limits else MAX_WIDENINGS):
            if (wider := _widened((across, up), floors[0] <= logpdf.T)) is None:
                break
            across, up = wider
            grid, logpdf = on_grid(across, up)
        for floor, colour in zip(floors, colours, strict=True):
            ax.contourf(*np.moveaxis(grid, -1, 0), logpdf, [floor, np.inf], colors=[colour])
    else:
        draws = dist.sample(DRAWS, random_state=0)[:, 0, pair]
        edges, above = _mass_above(draws, (across, up))
        for _ in range(0 if limits else MAX_WIDENINGS):
            if (wider := _widened((across, up), above < widest_first[0], draws)) is None:
                break
            across, up = wider
            edges, above = _mass_above(draws, wider)
        norm = BoundaryNorm([0, *widest_first[::-1]], len(colours))
        shown = np.ma.masked_greater_equal(above, widest_first[0])
        ax.pcolormesh(*edges, shown.T, cmap=ListedColormap(colours[::-1]), norm=norm)
    for level, colour in zip(widest_first, colours, strict=True):
        ax.fill([], [], color=colour, label=percent(level))
    if len(points):
        large: dict[str, Any] = {"s": 45, "alpha": 1, "marker": "X"} if few else {}
        ax.scatter(*points[few_rows(len(points))].T, label="observed", **DOTS | large)
    label(ax.xaxis, margins[0].names[0], across.step)
    label(ax.yaxis, margins[1].names[0], up.step)
    ax.set(xlim=across.limits, ylim=up.limits)
    legend(ax)
    return ax


def _widened(
    extents: tuple[Extent, Extent], region: np.ndarray, draws: Floats | None = None
) -> tuple[Extent, Extent] | None:
    """Wider on each side where the region's cells touch the frame, or None if they nowhere do.

    A side beyond which no draw lies is a bound of the target, and stays.
    """
    wider = []
    for axis, extent in enumerate(extents):
        touches = np.array([region.take(end, axis).any() for end in (0, -1)])
        if draws is not None:
            touches &= [draws[:, axis].min() < extent.low, draws[:, axis].max() > extent.high]
        low, high = WIDENING * (extent.high - extent.low) * touches
        wider.append(replace(extent, low=extent.low - low, high=extent.high + high))
    same = [each.limits for each in wider] == [each.limits for each in extents]
    return None if same else (wider[0], wider[1])


def _mass_above(draws: Floats, extents: tuple[Extent, Extent]) -> tuple[list[Floats], Floats]:
    """The cells' edges, and for each cell the probability of all the likelier ones."""
    edges = [extent.edges(CELLS // 3 if len(extent.atoms) else CELLS) for extent in extents]
    blur = [0 if extent.step or len(extent.atoms) else 1 for extent in extents]
    shares = gaussian_filter(np.histogramdd(draws, edges)[0] / len(draws), blur)
    order = np.argsort(-shares, axis=None, kind="stable")
    likelier = np.empty(shares.size)
    likelier[order] = np.cumsum(shares.flat[order]) - shares.flat[order]
    return edges, np.where(shares > 0, likelier.reshape(shares.shape), 1.0)
