"""Calibration plots and training curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, PercentFormatter

from condflow.distribution.distribution import Distribution
from condflow.evaluation.formatting import percent
from condflow.evaluation.scores import Weights, read_targets
from condflow.numerics.arrays import Floats
from condflow.plots.canvas import GREY, axes_for, label, legend, literal

CHANCE: dict[str, Any] = {"color": GREY, "alpha": 0.2, "linewidth": 0, "label": "within chance"}
IDEAL: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def pit(
    dist: Distribution,
    y: Any,
    *,
    sample_weight: Weights = None,
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of where the outcomes fall in their values distributions, which should be flat.

    A U shape means that the distributions are too narrow, a hump too wide, and a slope biased.
    """
    return draw_pit(*_pits(dist, y, sample_weight), bins, ax)


def coverage(
    dist: Distribution, y: Any, *, sample_weight: Weights = None, ax: Axes | None = None
) -> Axes:
    """The share of outcomes in the central interval, against its level: ideally the diagonal.

    A mass on an interval's end counts in proportion, so that this holds for masses too.
    """
    return draw_coverage(*_pits(dist, y, sample_weight), ax)


def _pits(dist: Distribution, y: Any, weights: Weights) -> tuple[dict[str, Floats], Floats]:
    values, _, weights = read_targets(dist, y, weights)
    return dict(zip(dist.names, dist.pit(values).reshape(len(dist), -1).T, strict=True)), weights


def two_standard_errors(share: Any, weights: Floats) -> Any:
    """Of the weighted share of rows with an event of this probability."""
    return 2 * np.sqrt(share * (1 - share) * (weights @ weights)) / weights.sum()


def draw_pit(pits: dict[str, Floats], weights: Floats, bins: int, ax: Axes | None) -> Axes:
    ax, edges, even = axes_for(ax), np.linspace(0, 1, bins + 1), 1 / bins
    highest = even + (spread := two_standard_errors(even, weights))
    for name, values in pits.items():
        shares = np.histogram(values, edges, weights=weights)[0] / weights.sum()
        ax.stairs(shares, edges, linewidth=2, baseline=None, label=literal(name, 30), zorder=3)
        highest = max(highest, shares.max())
    ax.axhspan(even - spread, even + spread, **CHANCE)
    ax.axhline(even, **IDEAL)
    ax.set(xlim=(0, 1), ylim=(0, 1.3 * highest))
    return _in_percent(ax, "predicted percentile of the outcome (PIT)", "share of rows")


def draw_coverage(pits: dict[str, Floats], weights: Floats, ax: Axes | None) -> Axes:
    ax, levels = axes_for(ax), np.linspace(0, 1, 101)
    for name, values in pits.items():
        entering = np.histogram(np.abs(2 * values - 1), levels, weights=weights)[0] / weights.sum()
        ax.plot(levels, np.r_[0, entering.cumsum()], label=literal(name, 30), zorder=3)
    spread = two_standard_errors(levels, weights)
    ax.fill_between(levels, levels - spread, levels + spread, **CHANCE)
    ax.plot([0, 1], [0, 1], **IDEAL)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return _in_percent(ax, "level of the central interval", "outcomes inside it")


def _in_percent(ax: Axes, across: str, up: str) -> Axes:
    ax.set(xlabel=across, ylabel=up)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: percent(share)))
    legend(ax)
    return ax


def training(model: Any, *, ax: Axes | None = None) -> Axes:
    """The loss of each of a fitted network's recipes: on held-out rows, and dashed in training."""
    if not hasattr(model, "history_"):
        raise ValueError(
            f"This {type(model).__name__} has no training history. Only a fitted network has one."
        )
    ax = axes_for(ax)
    for recipe in dict.fromkeys(point.recipe for point in model.history_):
        points = [point for point in model.history_ if point.recipe == recipe]
        epochs = [point.epoch for point in points]
        held_out = [point.validation_nll for point in points]
        [line] = ax.plot(epochs, held_out, marker=".", label=literal(recipe))
        trained = [point.train_nll for point in points]
        ax.plot(epochs, trained, color=line.get_color(), linestyle="--", linewidth=1)
    ax.plot([], [], label="training rows", **IDEAL)
    label(ax.xaxis, "epoch")
    label(ax.yaxis, "NLL on the standard scale")
    legend(ax)
    return ax
