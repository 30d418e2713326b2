"""The feature columns that a model was fitted on, and how to read them from any table."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from condflow.data import values
from condflow.data.columns import Coded, ColumnValues, InputTable, Numbers, open_table, zone_name
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored

MAX_COLUMNS = 10_000
MAX_LEVELS = 1_000_000
UNSEEN = -1


def check_width(n_features: int) -> None:
    if n_features > MAX_COLUMNS:
        raise ValueError(f"There are {n_features:,} feature columns; the limit is {MAX_COLUMNS:,}.")


@stored("Column")
@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "boolean", "date" or "category"
    levels: tuple[str, ...] = ()
    zone: str | None = None  # dates are read by this time zone's clock
    empty: bool = False  # it had no value in fitting, so it is never read

    @classmethod
    def infer(cls, name: str, cells: ColumnValues) -> Self:
        if isinstance(cells, Coded) and not cells.categorical:
            cells = values.parse_plain_dates(cells)
        if isinstance(cells, Numbers):
            return cls(name, cells.kind, zone=cells.zone, empty=bool(np.isnan(cells.values).all()))
        occurs = np.zeros(len(cells.distinct), dtype=bool)
        occurs[cells.codes] = True
        present = {
            index: value
            for index, value in enumerate(cells.distinct)
            if occurs[index] and not values.is_missing(value)
        }
        kind = "category" if cells.categorical else _kind_of(present, cells)
        if kind == "date":
            zones = (getattr(values.as_moment(v), "tzinfo", None) for v in present.values())
            distinct = {id(zone): zone for zone in zones}  # dateutil's have no hash
            keys = set(map(zone_name, distinct.values()))
            return cls(name, kind, zone=keys.pop() if len(keys) == 1 else None)
        if kind != "category":
            return cls(name, kind, empty=not present)
        return cls(name, kind)._with_levels(present.values())

    def _with_levels(self, distinct: Collection[Any]) -> Self:
        if len(distinct) > MAX_LEVELS:
            raise ValueError(
                f"It has at least {len(distinct):,} categories; the limit is {MAX_LEVELS:,}."
            )
        levels = tuple(sorted(set(map(values.label, distinct))))
        return replace(self, levels=levels, empty=not levels)

    def with_levels(self, distinct: Iterable[Any]) -> Self:
        """A copy whose levels are these values, without the missing ones."""
        with _naming_column(self.name):
            return self._with_levels([value for value in distinct if not values.is_missing(value)])

    def read(self, cells: ColumnValues) -> Floats:
        if isinstance(cells, Coded) and self.kind == "date":
            cells = values.parse_plain_dates(cells)
        if isinstance(cells, Numbers):
            is_date = self.kind == "date"
            if is_date != (cells.kind == "date") and not np.isnan(cells.values).all():
                raise ValueError(f"It holds {cells.kind}s, but was fitted as {self.kind}s.")
            return cells.values

        converters: dict[str, Callable[[Any], Any]] = {
            "number": values.as_number,
            "boolean": values.as_boolean,
            "date": partial(values.as_days, zone=self.zone),
            "category": self._level_of,
        }
        convert = converters[self.kind]
        numbers = [np.nan if values.is_missing(v) else convert(v) for v in cells.distinct]
        if None in numbers:
            unreadable = np.array([number is None for number in numbers])[cells.codes]
            if unreadable.any():
                row = int(unreadable.argmax())
                value = cells.distinct[cells.codes[row]]
                raise ValueError(f"Row {row} holds {value!r}, which is not a {self.kind}.")
        return np.array(numbers, dtype=float)[cells.codes]

    def _level_of(self, value: Any) -> int:
        """The level's index, or `UNSEEN`. True and 1 also match "yes", and false and 0 "no"."""
        index = self._find(values.label(value))
        if index == UNSEEN and (truth := values.as_boolean(value)) is not None:
            no, yes = self._find("no"), self._find("yes")
            return UNSEEN if UNSEEN in (no, yes) else yes if truth else no
        return index

    @cached_property
    def _find(self) -> values.Matcher:
        return values.Matcher(self.levels)


@stored("Schema")
@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether the names are the user's; if not, columns go by position

    @classmethod
    def infer(cls, X: Any) -> Self:
        table = open_table(X)
        check_width(len(table.names))
        if table.matrix is not None:
            empty = zip(table.names, np.isnan(table.matrix).all(axis=0).tolist(), strict=True)
            return cls(tuple(Column(name, "number", empty=flag) for name, flag in empty), False)
        columns = []
        for j, name in enumerate(table.names):
            with _naming_column(name):
                columns.append(Column.infer(name, table.cells(j, None, None)))
        return cls(tuple(columns), table.named)

    def read(self, X: Any) -> Floats:
        """Shape (n, k): numbers, booleans as 0 and 1, dates as days since 1970, and categories as
        their level's index, or `UNSEEN`. A missing value is NaN."""
        table = open_table(X, len(self.columns))
        positions = self._positions(table)
        if table.matrix is not None and all(c.kind in ("number", "boolean") for c in self.columns):
            numbers = np.array(table.matrix, dtype=float, order="C")
        else:
            numbers = np.empty((table.n_rows, len(self.columns)))
            for k, j in positions.items():
                if not (column := self.columns[k]).empty:
                    with _naming_column(column.name):
                        numbers[:, k] = column.read(table.cells(j, column.kind, column.zone))
        if empty := [k for k, column in enumerate(self.columns) if column.empty]:
            numbers[:, empty] = np.nan
        if np.isinf(numbers).any():
            row, k = np.argwhere(np.isinf(numbers))[0]
            raise ValueError(
                f"Column {self.columns[k].name!r}: Row {row} holds {numbers[row, k]}. "
                "A feature must be finite, or NaN where it is missing."
            )
        return numbers

    def count_unseen(self, X: Any) -> dict[str, int]:
        """For each column that has any, how many rows hold a category that fitting never saw."""
        counts = (self.read(X) == UNSEEN).sum(axis=0)
        return {
            column.name: int(count)
            for column, count in zip(self.columns, counts, strict=True)
            if column.kind == "category" and count
        }

    def _positions(self, table: InputTable) -> dict[int, int]:
        """Where each column is in the table. An empty one need not be there."""
        if self.named and table.named:
            wanted = {
                k: column.name
                for k, column in enumerate(self.columns)
                if not column.empty or column.name in table.names
            }
            return dict(zip(wanted, values.locate(wanted.values(), table.names), strict=True))
        if len(table.names) != len(self.columns):
            raise ValueError(
                f"X has {len(table.names)} features, but condflow is expecting "
                f"{len(self.columns)} features as input."
            )
        return {k: k for k in range(len(self.columns))}


@contextmanager
def _naming_column(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Column {name!r}: {error}") from None


def _kind_of(present: dict[int, Any], cells: Coded) -> str:
    """The kind of a column of text or of mixed objects, from its distinct values."""
    types = set(map(type, present.values()))
    if types and types <= {bool, np.bool_}:
        return "boolean"
    if any(issubclass(kind, complex) for kind in types):
        raise ValueError("Complex data not supported.")
    texts = (values.label(value).strip() for value in present.values())
    meant = [text for text in texts if text.casefold() not in values.NO_VALUE]
    forms = {
        "number": (values.as_number, values.ANY_NUMBER),
        "date": (values.as_moment, values.ANY_DATE),
    }

    @cache
    def unreadable(kind: str) -> list[int]:
        return [index for index, value in present.items() if forms[kind][0](value) is None]

    def spelled_as(kind: str) -> list[str]:
        return list(filter(forms[kind][1].fullmatch, meant)) if unreadable(kind) else meant

    kind = values.infer_kind(meant, spelled_as) if present else "number"
    if kind != "category" and unreadable(kind):
        row = int(np.isin(cells.codes, unreadable(kind)).argmax())
        raise ValueError(
            f"It looks like {kind}s, but row {row} holds {present[cells.codes[row]]!r}. "
            f"Convert the column to {kind}s, or to a categorical type if it holds categories."
        )
    return kind
