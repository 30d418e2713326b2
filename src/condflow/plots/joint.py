"""The joint distribution of two targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from scipy.ndimage import gaussian_filter

from condflow.distribution.distribution import Distribution
from condflow.numerics.arrays import Floats
from condflow.evaluation.formatting import percent
from condflow.plots.canvas import DOTS, axes_for, bands, few_rows, label, legend
from condflow.plots.extent import Extent, Limits, one_target, outcomes_of

POINTS = 160  # along each axis
FEW_POINTS = 10
DRAWS, CELLS = 40_000, 60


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
    across, up = map(
        Extent.of, margins, limits or (None, None), np.c_[reach, points.T] if few else reach
    )

    ax = axes_for(ax)
    if dist.n_targets == 2 and not any(e.step or len(e.atoms) for e in (across, up)):
        grid = np.stack(np.meshgrid(across.edges(POINTS), up.edges(POINTS)), axis=-1)
        logpdf = dist.logpdf(grid[..., None, pair])[..., 0].clip(min=-1e6)
        floors = dist[np.zeros(len(colours), dtype=int)].hdr(widest_first).log_density
        for floor, colour in zip(floors, colours, strict=True):
            ax.contourf(*np.moveaxis(grid, -1, 0), logpdf, [floor, np.inf], colors=[colour])
    else:
        draws = dist.sample(DRAWS, random_state=0)[:, 0, pair]
        edges = [e.edges(CELLS // 3 if len(e.atoms) else CELLS) for e in (across, up)]
        norm = BoundaryNorm([0, *widest_first[::-1]], len(colours))
        above = np.ma.masked_greater_equal(_mass_above(draws, edges, (across, up)), widest_first[0])
        ax.pcolormesh(*edges, above.T, cmap=ListedColormap(colours[::-1]), norm=norm)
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


def _mass_above(draws: Floats, edges: list[Floats], extents: tuple[Extent, Extent]) -> Floats:
    """For each cell, the probability of all the likelier ones."""
    blur = [0 if extent.step or len(extent.atoms) else 1 for extent in extents]
    shares = gaussian_filter(np.histogramdd(draws, edges)[0] / len(draws), blur)
    order = np.argsort(-shares, axis=None, kind="stable")
    likelier = np.empty(shares.size)
    likelier[order] = np.cumsum(shares.flat[order]) - shares.flat[order]
    return np.where(shares > 0, likelier.reshape(shares.shape), 1.0)
