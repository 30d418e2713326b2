"""The report's pictures, each an SVG image in a data URI."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.rcsetup import cycler

from condflow.distribution.distribution import Distribution
from condflow.evaluation.segment_checks import Check
from condflow.numerics.arrays import Floats
from condflow.plots import contours, density
from condflow.plots.canvas import ACCENT, GREY, label, legend, literal, tilt

BLUE = "#2f74b5"
HALF, THIRD = (5.0, 3.4), (3.5, 2.4)
MAX_BOXES = 12
STYLE: dict[str, Any] = {
    "axes.prop_cycle": cycler(color=[BLUE, ACCENT, "#2e8b62", "#8456b0"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",  # the browser sets the text, in any script that it has a font for
    "svg.hashsalt": "condflow",
}


def chart(draw: Callable[..., Any], *args: Any, size: Any = HALF, **settings: Any) -> str:
    """As an image, a chart can neither run code nor disturb the page."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support .* natively")
        figure, image = Figure(figsize=size, layout=TightLayoutEngine(pad=0.5)), BytesIO()
        draw(*args, ax=figure.subplots(), **settings)
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()


def boxes(checks: list[Check], draws: Floats, y: Floats, weights: Floats, ax: Axes) -> None:
    """For each segment, the pooled predictions beside the outcomes."""
    largest = np.argsort([-len(check.segment.rows) for check in checks], kind="stable")
    checks = [checks[k] for k in np.sort(largest[:MAX_BOXES])]
    sides = (("predicted", draws, BLUE, -0.16), ("observed", y[None], ACCENT, 0.16))
    for name, values, colour, shift in sides:
        low, first, median, third, high = np.transpose(
            [_quantiles(values[:, c.segment.rows], weights[c.segment.rows]) for c in checks]
        )
        at = np.arange(len(checks)) + shift
        ax.vlines(at, low, high, color=colour, linewidth=1.2)
        ax.bar(at, third - first, 0.26, first, color=colour, label=name)
        ax.plot(at, median, "o", color="white", markeredgecolor=colour, markersize=5)
        ax.plot(at, [getattr(c.means, name) for c in checks], "_", color="black", markersize=9)
    ax.use_sticky_edges = False
    ticks = [literal(check.segment.label, 26) for check in checks]
    ax.set_xticks(range(len(ticks)), ticks, **tilt(ticks))
    ax.set_xlabel(literal(checks[0].feature))
    label(ax.yaxis, checks[0].forecast.name)
    legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def example(row: Distribution, y: Floats, ax: Axes) -> None:
    """One row's distribution, and its outcome."""
    if row.n_targets > 1:
        contours(row, y, ax=ax).legend().remove()  # the page says it once, for all
        return
    for line in density(row, y, ax=ax).lines:
        if line.get_gid() == "outcome":
            line.set_color(ACCENT)
    if ax.get_ylabel() == "density":
        ax.set_yticks([])


def _quantiles(values: Floats, weights: Floats) -> Floats:
    each = np.broadcast_to(weights, values.shape).ravel()
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    return np.quantile(values.ravel(), levels, weights=each, method="inverted_cdf")
