"""The density and the CDF of a few rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from condflow.distribution.distribution import Distribution
from condflow.evaluation.formatting import number, percent
from condflow.numerics.arrays import Floats
from condflow.plots.canvas import GREY, axes_for, label, legend, literal
from condflow.plots.extent import FAINT, Choice, Extent, Limits, one_target, outcomes_of

Labels = Sequence[object] | str | None

FEW_CURVES, MAX_CURVES = 6, 100
MAX_MARKERS = 60
POINTS = 300
MARKERS: dict[str, Any] = {"marker": "o", "markersize": 5, "linestyle": "none"}
OUTCOME: dict[str, Any] = {"lw": 2, "marker": "X", "markevery": [1], "zorder": 4, "gid": "outcome"}


def density(
    dist: Distribution,
    y: ArrayLike | None = None,
    *,
    labels: Labels = None,
    target: Choice = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """One density curve for each row, with a cross at its outcome in `y`.

    A grid shows each value's probability. A point mass is a pin; a certain one reaches the top.
    `style` goes to `Axes.plot`.
    """
    dist, outcomes, names, extent = _prepare(dist, y, labels, target, limits)
    ax = axes_for(ax)
    _finish(ax, _densities(ax, dist, extent, names, style), dist, extent, outcomes, limits)
    return ax


def against_truth(
    dist: Distribution,
    truth: Distribution,
    *,
    labels: Labels = None,
    target: Choice = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's estimated density, and the true one dashed in the same colour."""
    if (len(dist), dist.n_targets) != (len(truth), truth.n_targets):
        raise ValueError(f"{dist} and {truth} must have the same rows and targets.")
    position = dist.names.index(target) if target in dist.names else target
    truth = one_target(truth, position)
    also = np.array(Extent.of(truth).limits)
    labels = labels or ("estimate" if len(dist) == 1 else None)
    dist, _, names, extent = _prepare(dist, None, labels, target, limits, also)
    true_extent = Extent.of(truth, extent.limits)
    ax = axes_for(ax)
    lines = _densities(ax, dist, extent, names, {})
    for row, line in enumerate(lines):
        [(values, pdf)] = _curves(truth[row], true_extent)
        # A probability for each value of a grid is a density times the grid's step.
        pdf = pdf * (extent.step or 1) / (true_extent.step or 1)
        ax.plot(values, pdf, color=line.get_color(), linestyle="--", linewidth=1)
        _pins(ax, truth[row], true_extent, False, color=line.get_color(), fillstyle="none", ms=10)
    ax.plot([], [], color=GREY, linestyle="--", linewidth=1, label="truth")
    _finish(ax, lines, dist, extent, None, limits)
    return ax


def cdf(
    dist: Distribution,
    y: ArrayLike | None = None,
    *,
    labels: Labels = None,
    target: Choice = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """One CDF for each row, which jumps at every mass, with a cross at its outcome in `y`."""
    dist, outcomes, names, extent = _prepare(dist, y, labels, target, limits)
    ax = axes_for(ax)
    if extent.step:
        values = np.r_[extent.low, extent.grid(POINTS), extent.high][:, None]
        style = {"drawstyle": "steps-post"} | style
    else:
        values = _points(dist, extent, np.r_[np.nextafter(extent.atoms, -np.inf), extent.atoms])
    curves = zip(*np.broadcast_arrays(values.T, dist.cdf(values).T), names, strict=True)
    lines = [ax.plot(at, p, **{"label": name} | style)[0] for at, p, name in curves]
    ax.set_ylabel("probability of this value or less")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _finish(ax, lines, dist, extent, outcomes, limits)
    ax.set_ylim(0, 1.02)
    return ax


def _prepare(
    dist: Distribution,
    y: ArrayLike | None,
    labels: Labels,
    target: Choice,
    limits: Limits | None,
    also: Floats | None = None,
) -> tuple[Distribution, Floats | None, list[str | None], Extent]:
    if len(dist) > MAX_CURVES:
        raise ValueError(
            f"{len(dist):,} curves are too many; the limit is {MAX_CURVES}. Choose rows, as in "
            "dist[:5], or draw the whole population, dist.pool()."
        )
    chosen, outcomes = one_target(dist, target), None
    if y is not None:
        also = outcomes = outcomes_of(dist, y, len(dist))[:, dist.names.index(chosen.names[0])]
    given = [labels] if isinstance(labels, str) else labels
    names = [None] * len(dist) if given is None else [literal(name, 40) for name in given]
    if len(names) != len(dist):
        raise ValueError(f"There are {len(names)} labels for {len(dist)} rows.")
    return chosen, outcomes, list(names), Extent.of(chosen, limits, also)


def _points(dist: Distribution, extent: Extent, more: Floats) -> Floats:
    """Shape (G, n): even steps, and each row's own quantiles so that no narrow peak is missed."""
    even = np.append(np.linspace(*extent.limits, POINTS), more)[:, None].repeat(len(dist), axis=1)
    quantiles = dist.ppf(np.linspace(0.001, 0.999, POINTS // 2)[:, None])
    return np.sort(np.concatenate([even, quantiles]), axis=0).clip(*extent.limits)


def _curves(dist: Distribution, extent: Extent) -> list[tuple[Floats, Floats]]:
    """Each row's values and its density there, which leaves the point masses out."""
    if extent.step:
        values = extent.grid(4 * POINTS)
        return [(values, pdf) for pdf in dist.pmf(values[:, None]).T]
    values = _points(dist, extent, np.zeros(0))
    rows = zip(values.T, dist.pdf(values).T, ~np.isin(values.T, extent.atoms), strict=True)
    return [(at[smooth], pdf[smooth]) for at, pdf, smooth in rows]


def _densities(
    ax: Axes, dist: Distribution, extent: Extent, names: list[str | None], style: dict[str, Any]
) -> list[Line2D]:
    lines = []
    for row, (values, pdf) in enumerate(_curves(dist, extent)):
        coarse = extent.step and len(values) <= MAX_MARKERS
        look: dict[str, Any] = {"label": names[row]} | (MARKERS if coarse else {})
        [line] = ax.plot(values, pdf, **look | style)
        if coarse:
            ax.vlines(values, 0, pdf, color=line.get_color(), linewidth=4, alpha=0.3)
        elif len(dist) <= FEW_CURVES:
            ax.fill_between(values, pdf, color=line.get_color(), alpha=0.12, linewidth=0)
        _pins(ax, dist[row], extent, len(dist) <= FEW_CURVES, color=line.get_color())
        lines.append(line)
    if extent.step:
        ax.set_ylabel("probability")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        label(ax.yaxis, "density")
    return lines


def _pins(ax: Axes, row: Distribution, extent: Extent, named: bool, **style: Any) -> None:
    """A mass has no height in a density's units, so the axes' full height stands for 100%."""
    for value in extent.atoms[(extent.low <= extent.atoms) & (extent.atoms <= extent.high)]:
        if (mass := row.pmf(value)[0]) >= FAINT:
            pin = Line2D([value] * 2, [0, mass], marker="o", markevery=[1], gid="mass", **style)
            pin.set(transform=ax.get_xaxis_transform(), clip_on=False, zorder=3)
            ax.add_artist(pin)
            if named:
                ax.plot([], [], "o", label=f"exactly {number(value, 10)}: {percent(mass)}", **style)


def _finish(
    ax: Axes,
    lines: list[Line2D],
    dist: Distribution,
    extent: Extent,
    outcomes: Floats | None,
    limits: Limits | None,
) -> None:
    for line, outcome in zip(lines, () if outcomes is None else outcomes, strict=False):
        ax.axvline(outcome, ymax=0.12, color=line.get_color(), **OUTCOME)
    label(ax.xaxis, dist.names[0], extent.step)
    # What was drawn here before stays in view.
    low, high = extent.limits
    if limits is None and not ax.get_autoscalex_on():
        low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    ax.set_xlim(low, high)
    ax.set_ylim(0, 1.05 * ax.dataLim.y1 or 1)
    legend(ax)
