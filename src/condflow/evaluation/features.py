"""A table's features as they are shown, and rows that differ in only one of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from condflow.data.arrays import record_array
from condflow.data.columns import open_table
from condflow.data.containers import as_table
from condflow.data.schema import UNSEEN, Column, Schema
from condflow.data.values import listing, locate
from condflow.evaluation.formatting import number
from condflow.numerics.arrays import Floats, Index

NEW = "(new category)"  # a model treats all unseen categories as one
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
    def of(cls, name: str, column: Column, values: Floats) -> Self:
        levels = ("false", "true") if column.kind == "boolean" else column.levels
        if column.kind == "category" and (unseen := values == UNSEEN).any():
            values, levels = np.where(unseen, len(levels), values), (*levels, NEW)
        return cls(name, column.kind, values, levels)

    def text(self, value: float, digits: int = 6) -> str:
        if np.isnan(value):
            return "missing"
        if self.levels:
            return self.levels[int(value)]
        if self.kind == "date":
            moment = str(np.datetime64(round(value * 24 * 60), "m"))
            return moment.replace("T", " ").removesuffix(" 00:00")
        return number(value, digits)

    @cached_property
    def typical_row(self) -> int:
        """One that holds the median, or the commonest category."""
        known = np.flatnonzero(~np.isnan(self.values))
        if not len(known):
            return 0
        if self.levels:
            commonest = np.bincount(self.values[known].astype(int)).argmax()
            return int(np.argmax(self.values == commonest))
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
        if self.kind == "date" and np.ptp(distinct) > MAX_POINTS:  # stay on one weekday
            even -= (even - self.values[self.typical_row]) % 7
            even = even[even >= distinct[0]]
        return rows[np.unique(np.searchsorted(distinct, even - 1e-9 * np.ptp(distinct)))]


@dataclass(frozen=True)
class Features:
    """The columns of X that a model reads. New tables are made of X's own cells, so that types,
    time zones and categories stay what they were."""

    table: Any  # a Narwhals frame or an array
    each: list[Feature]

    @classmethod
    def of(cls, model: Any, X: Any) -> Self:
        X = as_table(X, getattr(model, "n_features_in_", None))
        table: Any = nw.from_native(X, eager_only=True, pass_through=True)
        schema = getattr(model, "schema_", None) or Schema.infer(X)
        values, names = schema.read(X), [column.name for column in schema.columns]
        if not schema.named and len(getattr(model, "feature_names", ())) == len(names):
            names = list(model.feature_names)  # a simulator's
        if schema.named and (given := open_table(X)).named:
            found = locate(names, given.names)
            is_frame = isinstance(table, nw.DataFrame)
            table = table[:, found] if is_frame else table[[given.names[j] for j in found]]
        return cls(table, [*map(Feature.of, names, schema.columns, values.T)])

    def __len__(self) -> int:
        return len(self.table)

    def find(self, wanted: int | str | None) -> int:
        names = [feature.name for feature in self.each]
        if isinstance(wanted, str):
            return locate([wanted], names)[0]
        if wanted is None and len(names) == 1:
            return 0
        if wanted is None or not -len(names) <= wanted < len(names):
            raise ValueError(f"Choose one of the features with feature=: {listing(names)}.")
        return wanted % len(names)

    def vary(self, j: int, row: int | None) -> tuple[Any, Floats]:
        """A table in which only feature j changes, and the values that it takes."""
        if row is not None and not -len(self) <= row < len(self):
            raise ValueError(f"row must be a position among the {len(self):,} rows, not {row}.")
        rows = self.each[j].spread_rows()
        fixed = [feature.typical_row if row is None else row % len(self) for feature in self.each]
        sources = np.tile(fixed, (len(rows), 1))
        sources[:, j] = rows
        return self.mixed(sources), self.each[j].values[rows]

    def mixed(self, sources: Index) -> Any:
        """A table whose cell (i, j) is that of row `sources[i, j]`."""
        if isinstance(self.table, np.ndarray) and (names := self.table.dtype.names):
            fields = {name: self.table[name][sources[:, k]] for k, name in enumerate(names)}
            return record_array(fields)
        if isinstance(self.table, np.ndarray):
            return np.take_along_axis(self.table, sources, axis=0)
        columns = zip(self.table.iter_columns(), sources.T, strict=True)
        new = (column[source] for column, source in columns)
        return self.table[sources[:, 0]].with_columns(new).to_native()
