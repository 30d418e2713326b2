"""The report's pictures, each an SVG image inside its own address."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import cycler, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from condflow.numerics.arrays import Floats
from condflow.plots.canvas import ACCENT, GREY, label, legend, literal, tilt
from condflow.report.segments import Segment

BLUE = "#2f74b5"
HALF, THIRD = (5.0, 3.4), (3.5, 2.4)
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
        figure, image = Figure(figsize=size, layout="tight"), BytesIO()
        draw(*args, ax=figure.subplots(), **settings)
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()


def boxes(
    segments: list[Segment],
    draws: Floats,
    y: Floats,
    weights: Floats,
    names: tuple[str, str],
    ax: Axes,
) -> None:
    """For each segment, the pooled predictions beside the outcomes."""
    for name, values, colour, shift in (
        ("predicted", draws, BLUE, -1),
        ("observed", y[None], ACCENT, 1),
    ):
        low, first, median, third, high = np.transpose(
            [_quantiles(values[:, rows], weights[rows]) for _, rows in segments]
        )
        at = np.arange(len(segments)) + 0.16 * shift
        ax.vlines(at, low, high, color=colour, linewidth=1.2)
        ax.bar(at, third - first, 0.26, first, color=colour, label=name)
        ax.plot(at, median, "o", color="white", markeredgecolor=colour, markersize=5)
    ax.use_sticky_edges = False
    ticks = [literal(segment.label, 24) for segment in segments]
    ax.set_xticks(range(len(ticks)), ticks, **tilt(ticks))
    ax.set_xlabel(literal(names[0]))
    label(ax.yaxis, names[1])
    legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def _quantiles(values: Floats, weights: Floats) -> Floats:
    each = np.broadcast_to(weights, values.shape).ravel()
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    return np.quantile(values.ravel(), levels, weights=each, method="inverted_cdf")
