"""An axis along a feature: numbers, dates or categories."""

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from condflow.evaluation.features import Feature
from condflow.numerics.arrays import Floats
from condflow.plots.canvas import label, literal, tilt


def place(feature: Feature, values: Floats, shown: Floats) -> Floats:
    """Positions on an axis. Categories stand at 0, 1, ... in the order of `shown`."""
    if feature.levels:
        return np.where(np.isin(values, shown), np.searchsorted(shown, values), np.nan)
    return values + (dates.date2num(np.datetime64(0, "D")) if feature.kind == "date" else 0)


def label_axis(feature: Feature, ax: Axes, shown: Floats) -> None:
    ax.set_xlabel(literal(feature.name))
    if feature.levels:
        names = [literal(feature.text(value), 20) for value in shown]
        ax.set_xticks(range(len(names)), names, **tilt(names))
    elif feature.kind == "date":
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        label(ax.xaxis, feature.name, step=float((shown % 1 == 0).all()))
