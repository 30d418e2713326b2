"""A table's features as they are drawn, and rows that differ in only one of them."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from condflow.numerics.arrays import Floats
from condflow.plots.canvas import label, literal
from condflow.tables.schema import Column, Schema
from condflow.tables.values import locate

MAX_CATEGORIES = 20
MAX_POINTS = 150
OUTLYING = 0.005  # the share of rows at either end that may lie too far out to draw


@dataclass(frozen=True)
class Feature:
    """Numbers, days since 1970, or indices into `levels`. NaN is a missing value."""

    name: str
    kind: str
    values: Floats
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, column: Column, values: Floats) -> "Feature":
        levels = ("false", "true") if column.kind == "boolean" else column.levels
        return cls(name, column.kind, values, levels)

    def text(self, value: float, digits: int = 6) -> str:
        if np.isnan(value):
            return "missing"
        if self.levels:
            return self.levels[int(value)]
        if self.kind == "date":
            moment = str(np.datetime64(round(value * 1440), "m"))
            return moment.replace("T", " ").removesuffix(" 00:00")
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.{digits}g}"

    def typical_row(self) -> int:
        """One that holds the median, or the commonest category."""
        known = np.flatnonzero(~np.isnan(self.values))
        if not len(known):
            return 0
        if self.levels:
            return int(
                np.argmax(self.values == np.bincount(self.values[known].astype(int)).argmax())
            )
        return int(known[np.argsort(self.values[known])[len(known) // 2]])

    def spread_rows(self) -> np.ndarray:
        """Rows whose values cover the feature's range evenly, or its commonest categories."""
        distinct, rows, counts = np.unique(self.values, return_index=True, return_counts=True)
        known = ~np.isnan(distinct)
        distinct, rows, counts = distinct[known], rows[known], counts[known]
        if not len(rows):
            raise ValueError(f"The feature {self.name!r} has no values to draw.")
        if self.levels:
            return rows[np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])]
        low, high = np.nanquantile(self.values, [OUTLYING, 1 - OUTLYING], method="nearest")
        reach = 0.1 * (high - low) or np.inf
        near = (low - reach <= distinct) & (distinct <= high + reach)
        distinct, rows = distinct[near], rows[near]
        even = np.linspace(distinct[0], distinct[-1], MAX_POINTS)
        return rows[np.unique(np.searchsorted(distinct, even))]

    def place(self, values: Floats, shown: Floats) -> Floats:
        """Positions on an axis. Categories stand at 0, 1, ... in the order of `shown`."""
        if self.levels:
            return np.where(np.isin(values, shown), np.searchsorted(shown, values), np.nan)
        return values + (dates.date2num(np.datetime64(0, "D")) if self.kind == "date" else 0)

    def label_axis(self, ax: Axes, shown: Floats) -> None:
        ax.set_xlabel(literal(self.name))
        if self.levels:
            names = [literal(self.text(value), 20) for value in shown]
            crowded = len(names) * max(map(len, names)) > 45
            tilt = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            ax.set_xticks(range(len(names)), names, **tilt)
        elif self.kind == "date":
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        else:
            label(ax.xaxis, self.name, step=float((shown % 1 == 0).all()))


def features_of(model: Any, X: Any) -> list[Feature]:
    """Every column of X. A bare array takes its names from the model, if that has them."""
    schema = Schema.infer(X)
    names = [column.name for column in schema.columns]
    known = getattr(model, "feature_names_in_", getattr(model, "feature_names", ()))
    if not schema.named and len(known) == len(names):
        names = list(known)
    return [*map(Feature.of, names, schema.columns, schema.read(X).T)]


def find(features: list[Feature], wanted: int | str | None) -> int:
    names = [feature.name for feature in features]
    if isinstance(wanted, str):
        return locate([wanted], names)[0]
    if wanted is None and len(names) == 1:
        return 0
    if wanted is None or not -len(names) <= wanted < len(names):
        raise ValueError(f"Choose a feature by its name, or by a position below {len(names)}.")
    return wanted % len(names)


def vary(X: Any, features: list[Feature], j: int, row: int | None) -> tuple[Any, Floats]:
    """A table like X in which only feature j changes, and the values that it takes.

    Every cell is copied from X, so that types, time zones and categories stay what they were.
    """
    n, rows = len(features[j].values), features[j].spread_rows()
    if row is not None and not -n <= row < n:
        raise ValueError(f"row must be a position among the {n:,} rows of X, not {row}.")
    fixed = [feature.typical_row() if row is None else row % n for feature in features]
    sources = np.tile(fixed, (len(rows), 1))
    sources[:, j] = rows
    table = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        columns = (column[own] for column, own in zip(table.iter_columns(), sources.T, strict=True))
        varied = table[rows].with_columns(columns).to_native()
    else:
        array = np.asarray(X, dtype=object if isinstance(X, list) else None)
        varied = np.take_along_axis(array, sources, axis=0)
    return varied, features[j].values[rows]
