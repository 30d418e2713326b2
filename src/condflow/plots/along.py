"""How the distribution changes along one feature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from condflow.distribution.distribution import Distribution
from condflow.estimators.base import predict_dist
from condflow.evaluation.features import Feature, Features
from condflow.evaluation.formatting import number, percent
from condflow.numerics.arrays import Floats
from condflow.plots.canvas import DOTS, INK, axes_for, bands, few_rows, label, legend
from condflow.plots.extent import FAINT, Choice, Extent, Limits, one_target, outcomes_of
from condflow.plots.feature_axis import label_axis, place

LEVELS = (0.5, 0.8, 0.95)
CELLS = 200
HALF_BAR, JITTER = 0.4, 0.7  # half the width of a category's bar, and the share that dots fill
HALF_RIBBON = 0.02  # of the largest point mass, as a share of the axis
MAX_STAIRS = 50  # quantiles that span more steps of a grid are drawn as lines


@dataclass(frozen=True)
class Sweep:
    """One target's distribution at each of the `shown` values of a feature."""

    dist: Distribution
    feature: Feature
    shown: Floats
    outcomes: Floats | None

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, feature: Choice, row: int | None, target: Choice
    ) -> Self:
        features = Features.of(model, X)
        j = features.find(feature)
        varied, shown = features.vary(j, row)
        joint = predict_dist(model, varied)
        dist, outcomes = one_target(joint, target), None
        if y is not None:
            outcomes = outcomes_of(joint, y, len(features))[:, joint.names.index(dist.names[0])]
        return cls(dist, features.each[j], shown, outcomes)

    @property
    def positions(self) -> Floats:
        return place(self.feature, self.shown, self.shown)

    @property
    def edges(self) -> Floats:
        """Of the cell around each position."""
        at = self.positions
        half = np.diff(at) / 2 if len(at) > 1 else np.array([0.5])
        return np.r_[at[0] - half[0], at[:-1] + half[: len(at) - 1], at[-1] + half[-1]]

    def outline(self, *curves: Floats) -> list[Floats]:
        """The x and y of curves: lines along numbers, and a bar for each category."""
        if not self.feature.levels and len(self.shown) > 1:
            return [self.positions, *curves]
        x = (self.positions[:, None] + [-HALF_BAR, HALF_BAR, np.nan]).ravel()
        return [x, *(np.repeat(each, 3) for each in curves)]

    def stairs(self, *curves: Floats) -> list[Floats]:
        """The outline of quantiles, which on a coarse grid jump from value to value."""
        step = Extent.of(self.dist[0]).step
        if self.feature.levels or not step or np.ptp(curves) > MAX_STAIRS * step:
            return self.outline(*curves)
        return [np.repeat(self.edges, 2)[1:-1], *(np.repeat(each, 2) for each in curves)]

    def finish(self, ax: Axes, step: float, limits: Limits) -> None:
        if self.outcomes is not None:
            rows = few_rows(len(self.outcomes))
            x = place(self.feature, self.feature.values[rows], self.shown)
            if self.feature.levels:
                x = x + np.random.default_rng(0).uniform(-JITTER, JITTER, len(x)) * HALF_BAR
            ax.scatter(x, self.outcomes[rows], label="observed", **DOTS)
        label_axis(self.feature, ax, self.shown)
        label(ax.yaxis, self.dist.names[0], step)
        ax.set(xlim=self.edges[[0, -1]], ylim=limits)


def fan(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    feature: Choice = None,
    row: int | None = None,
    levels: Sequence[float] = LEVELS,
    target: Choice = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The median, the mean and central intervals, as `feature` runs over its values in X.

    The other features stay as in row `row` of X, or else at their median or commonest value.
    With `y`, the rows of X are dots.
    """
    return draw_fan(Sweep.of(model, X, y, feature, row, target), levels, limits, ax)


def draw_fan(sweep: Sweep, levels: Sequence[float], limits: Limits | None, ax: Axes | None) -> Axes:
    widest_first, colours = bands(levels)
    dist, ax = sweep.dist, axes_for(ax)
    (lower, upper), mean = dist.interval(widest_first[:, None]), dist.mean()
    for level, colour, low, high in zip(widest_first, colours, lower, upper, strict=True):
        x, low, high = sweep.stairs(low, high)
        ax.fill_between(x, low, high, color=colour, linewidth=0, label=percent(level))
    ax.plot(*sweep.stairs(dist.median()), color=INK, label="median", zorder=4)
    ax.plot(*sweep.outline(mean), color=INK, linestyle=":", label="mean", zorder=4)

    extent = Extent.of(dist, limits)
    if limits is None:
        seen = np.zeros(0) if sweep.outcomes is None else np.quantile(sweep.outcomes, [0.01, 0.99])
        drawn = np.r_[lower[0], upper[0], mean[np.isfinite(mean)], seen]
        if margin := 0.05 * np.ptp(drawn):
            limits = (drawn.min() - margin, drawn.max() + margin)
    sweep.finish(ax, extent.step, limits or extent.limits)
    legend(ax, ncols=2, columnspacing=1.0)
    return ax


def heatmap(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    feature: Choice = None,
    row: int | None = None,
    target: Choice = None,
    limits: Limits | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The density as a colour, which shows modes that a fan hides. The arguments are `fan`'s.

    A point mass is a ribbon, whose thickness follows its probability.
    """
    sweep = Sweep.of(model, X, y, feature, row, target)
    dist, extent = sweep.dist, Extent.of(sweep.dist, limits)
    ax, edges = axes_for(ax), extent.edges(CELLS)
    # From the CDF, so that a peak narrower than a cell keeps its weight.
    up_to = dist.cdf(edges[:, None])
    masses = [dist.pmf(value) for value in extent.atoms]
    for k, (value, mass) in enumerate(zip(extent.atoms, masses, strict=True)):
        up_to -= mass * (edges[:, None] >= value)
        if mass.max() >= FAINT:
            half = HALF_RIBBON * (extent.high - extent.low) * mass / np.max(masses)
            span = f"{percent(mass.min())} to {percent(mass.max())}"
            x, low, high = sweep.outline(value - half, value + half)
            name = f"exactly {number(value, 10)}: {span}"
            ax.fill_between(x, low, high, color=f"C{k + 1}", linewidth=0.5, zorder=2, label=name)
    densities = np.diff(up_to, axis=0).clip(min=0) / np.diff(edges)[:, None] * (extent.step or 1)
    norm = PowerNorm(0.6, 0, densities.max() or 1)  # keeps low, wide densities visible
    mesh = ax.pcolormesh(sweep.edges, edges, densities, cmap="Blues", norm=norm, rasterized=True)
    if colorbar:
        ax.figure.colorbar(mesh, ax=ax, label="probability" if extent.step else "density")
    sweep.finish(ax, extent.step, extent.limits)
    legend(ax)
    return ax
