"""Axes, colours, and labels that show the user's names as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from condflow.distribution.broadcasting import numbers
from condflow.numerics.arrays import Floats

INK, ACCENT, GREY = "#14375e", "#d9631e", "#667085"
SIZE = (6.4, 4.0)
DOTS: dict[str, Any] = {"s": 7, "color": ACCENT, "alpha": 0.45, "linewidths": 0, "zorder": 3}
MAX_DOTS = 1000
AXIS_CHARACTERS, TICK_CHARACTERS = 45, 4.5  # that fit along an axis, and in the space of one tick


def literal(name: object, most: int = 60) -> str:
    """Matplotlib reads $...$ as a formula, and keeps a label that starts with _ out of legends."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return ("\N{ZERO WIDTH SPACE}" if text.startswith("_") else "") + text.replace("$", r"\$")


def axes_for(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only here, so that axes of one's own need no GUI backend

    return pyplot.subplots(figsize=SIZE, layout="constrained")[1]


def legend(ax: Axes, **settings: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"loc": "best", "fontsize": "small", "edgecolor": "none"} | settings)


def bands(levels: Sequence[float]) -> tuple[Floats, Floats]:
    """The probabilities of nested regions, widest first, and their colours from light to dark."""
    widest_first = np.unique(numbers(levels, "levels"))[::-1]
    if not len(widest_first) or not ((widest_first > 0) & (widest_first < 1)).all():
        raise ValueError(f"levels must lie between 0 and 1, as 0.9 does, not {levels}.")
    return widest_first, colormaps["Blues"](np.linspace(0.2, 0.65, len(widest_first)))


def tilt(ticks: list[str]) -> dict[str, Any]:
    """Settings for tick labels, which slant if they would collide."""
    crowded = len(ticks) * max(map(len, ticks)) > AXIS_CHARACTERS
    return {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}


def few_rows(n: int) -> np.ndarray:
    """As many rows as a scatter plot can show."""
    return np.sort(np.random.default_rng(0).permutation(n)[:MAX_DOTS])


class _PlainFormatter(ScalarFormatter):
    """Tick labels in full, with thousands separators and without an offset."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if high - low > 20 and 1e4 < max(-low, high) < 1e12:
            return self.fix_minus(f"{x:,.0f}")
        return super().__call__(x, pos)

    def get_offset(self) -> str:
        return "" if "," in self(1e4) else super().get_offset()


class _SparseLocator(MaxNLocator):
    """Long numbers side by side get fewer ticks."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        assert isinstance(self.axis, Axis)
        room = self.axis.get_tick_space()
        if isinstance(self.axis, XAxis) and vmin != vmax:
            decimals = max(0, 2 - np.log10(abs(vmax - vmin)))
            length = len(f"{max(-vmin, vmax):,.0f}") + decimals
            room = int(room * TICK_CHARACTERS / max(length, TICK_CHARACTERS))
        self.set_params(nbins=min(max(room, 2), 8))
        return super().tick_values(vmin, vmax)


def label(axis: Axis, name: object, step: float = 0.0) -> None:
    """Name an axis of numbers. Those of a grid of whole numbers get whole ticks."""
    axis.set_label_text(literal(name))
    if axis.get_scale() == "linear":
        axis.set_major_formatter(_PlainFormatter(useOffset=False))
        axis.set_major_locator(_SparseLocator(steps=[1, 2, 5, 10], integer=step >= 1))
