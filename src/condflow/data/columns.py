"""Any table, taken apart into named columns of two plain forms: `Numbers` and `Coded`."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from condflow import forks
from condflow.data.containers import as_table
from condflow.numerics.arrays import Floats

DAY = np.timedelta64(86_400, "s")
FEW_LEVELS = 1_000  # with more categories, converting a whole pandas frame to objects is slow
FEW_ROWS = 64  # up to this many, plain Python is faster than a call to a frame library


@dataclass(frozen=True)
class Numbers:
    """A column whose type says what it is. Dates and durations are in days."""

    kind: str
    values: Floats
    zone: str | None = None


@dataclass(frozen=True)
class Coded:
    """A dictionary-encoded column: row i holds distinct[codes[i]], so each value is parsed once."""

    codes: NDArray[np.integer]
    distinct: list[Any]
    categorical: bool = False  # the user said so, by the column's type


ColumnValues = Numbers | Coded


@dataclass(frozen=True)
class InputTable:
    """A user's frame or array, behind one interface.

    `cells(j, kind, zone)` gives column j. `kind` and `zone` are those that the column had in
    fitting, or None while fitting.
    """

    names: list[str]
    named: bool
    n_rows: int
    cells: Callable[[int, str | None, str | None], ColumnValues]
    matrix: np.ndarray | None = None  # the whole table, where it is an array of numbers


def zone_name(zone: tzinfo | None) -> str | None:
    """Such as "Europe/Oslo" or "+0530". None for no zone, or one that has no name."""
    if zone is None:
        return None
    if name := getattr(zone, "key", getattr(zone, "zone", None)):  # zoneinfo and pytz
        return name
    if isinstance(file := getattr(zone, "_filename", None), str):  # all that dateutil keeps
        for path in (Path(file), Path(file).resolve()):  # /etc/localtime is a link
            with suppress(ValueError, LookupError, OSError):
                return ZoneInfo(path.as_posix().rpartition("zoneinfo/")[2]).key
    if (offset := zone.utcoffset(None)) is None:
        return None
    return datetime.now(timezone(offset)).strftime("%z") if offset else "UTC"


def zone_named(name: str) -> tzinfo:
    if name[0] in "+-":
        return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta(0))
    return ZoneInfo(name)


def days_of(moments: np.ndarray, zone: str | None = None) -> Numbers:
    return Numbers("date", (moments - np.datetime64(0, "s")) / DAY, zone)


def open_table(X: Any, n_features: int | None = None) -> InputTable:
    """`n_features` is the fitted model's, or None while fitting."""
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(X, pandas.DataFrame)):
        X = as_table(X, n_features)
    if pandas and isinstance(X, pandas.DataFrame):
        table = _open_pandas(X)
    elif isinstance(X, np.ndarray):
        table = _open_records(X) if X.dtype.names is not None else _open_array(X)
    else:
        table = _open_frame(nw.from_native(X))

    shape = (table.n_rows, len(table.names))
    if 0 in shape:
        what = "sample" if table.n_rows == 0 else "feature"
        raise ValueError(
            f"X is empty: it has 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )
    if len(set(table.names)) < len(table.names):
        [(name, count)] = Counter(table.names).most_common(1)
        raise ValueError(f"X has {count} columns named {name!r}. Expected unique column names.")
    return table


def _open_records(records: np.ndarray) -> InputTable:
    names = list(records.dtype.names or ())

    def cells(j: int, kind: str | None, zone: str | None) -> ColumnValues:
        if (column := records[names[j]]).ndim > 1 or column.dtype.names:
            raise TypeError("Each argument must be a string or a number, not an array.")
        return _array_cells(column, kind == "category")

    return InputTable(names, True, len(records), cells)


def _open_array(array: np.ndarray) -> InputTable:
    return InputTable(
        [f"x{j}" for j in range(array.shape[1])],
        False,
        len(array),
        lambda j, kind, zone: _array_cells(array[:, j], kind == "category"),
        array if array.dtype.kind in "iuf" else None,
    )


def _array_cells(values: np.ndarray, as_labels: bool) -> ColumnValues:
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported.")
    if kind in "OSUT":
        return _object_cells((values.astype(str) if kind == "S" else values).tolist(), as_labels)
    if as_labels:
        distinct, codes = np.unique(values, return_inverse=True)
        return Coded(codes, list(distinct))
    if kind == "M":
        return days_of(values)
    if kind == "m":
        return Numbers("number", values / DAY)
    return Numbers("boolean" if kind == "b" else "number", values.astype(float, copy=False))


def _object_cells(values: list[Any], as_labels: bool, categorical: bool = False) -> ColumnValues:
    if not as_labels and set(map(type, values)) <= {float, int, Decimal, np.float64, type(None)}:
        return Numbers("number", np.array(values, dtype=float))
    try:
        index = dict.fromkeys(values, 0)
    except TypeError as error:
        raise TypeError(
            f"Each argument must be a string, a number, a boolean or a date ({error})."
        ) from None
    index = dict(zip(index, range(len(index)), strict=True))
    codes = np.fromiter(map(index.__getitem__, values), np.intp, len(values))
    return Coded(codes, list(index), categorical)


def _open_pandas(frame: Any) -> InputTable:
    """pandas is read directly, since Narwhals handles neither object columns nor non-text names."""
    labels = frame.columns.tolist()

    @cache
    def objects() -> list[list[Any]] | None:
        """For a few rows, all columns at once take less time than a Series for each."""
        levels = (len(getattr(dtype, "categories", ())) for dtype in frame.dtypes.tolist())
        few = len(frame) <= FEW_ROWS and sum(levels) < FEW_LEVELS
        return frame.to_numpy(dtype=object).T.tolist() if few else None

    def cells(j: int, kind: str | None, zone: str | None) -> ColumnValues:
        as_labels = kind == "category"
        if kind not in (None, "date") and (columns := objects()):
            return _object_cells(columns[j], as_labels)
        series = frame[labels[j]]
        dtype = series.dtype
        if isinstance(dtype, np.dtype):
            return _array_cells(series.to_numpy(), as_labels)
        if dtype.name == "category":
            used, codes = np.unique(series.array.codes, return_inverse=True)
            levels = dtype.categories.take(used[used >= 0]).tolist()
            return Coded(codes, [None] * int(used[0] < 0) + levels, True)
        if dtype.kind in "biuf" and not as_labels:
            values = series.to_numpy(dtype=float, na_value=np.nan)
            return Numbers("boolean" if dtype.kind == "b" else "number", values)
        if dtype.name.startswith("period") and not as_labels:
            return days_of(series.array.to_timestamp().to_numpy())
        if getattr(dtype, "tz", None) and not as_labels:
            moments = series.array.tz_convert(zone_named(zone)) if zone else series.array
            return days_of(moments.tz_localize(None).to_numpy(), zone_name(dtype.tz))
        if dtype.kind == "M" and not as_labels:
            return _series_cells(nw.from_native(series, series_only=True), False, zone)
        categorical = dtype.name.startswith("dictionary")
        codes, distinct = series.factorize()
        return Coded(codes, [*distinct.tolist(), None], categorical)  # code -1 is missing

    named = labels != list(range(len(labels)))
    names = [str(label) if named else f"x{label}" for label in labels]
    return InputTable(names, named, len(frame), cells)


def _open_frame(frame: nw.DataFrame | nw.LazyFrame) -> InputTable:
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect or compute it first.")
    names = frame.columns

    def cells(j: int, kind: str | None, zone: str | None) -> ColumnValues:
        return _series_cells(frame.get_column(names[j]), kind == "category", zone)

    return InputTable(names, True, len(frame), cells)


def _series_cells(series: nw.Series, as_labels: bool, zone: str | None) -> ColumnValues:
    dtype = series.dtype
    if series.name.startswith(("^", "*")):  # which Polars would take for a pattern
        series = series.alias("")
    if dtype.is_nested():
        raise TypeError(f"Each argument must be a string or a number, not a {dtype}.")
    # Polars hands text and time zones to its threads, which a forked process lacks.
    threadless = forks.is_forked and series.implementation.is_polars()
    if threadless and getattr(dtype, "time_zone", None):
        return _object_cells(series.to_list(), True)
    if not as_labels:
        if dtype.is_numeric() or dtype == nw.Boolean:
            kind = "boolean" if dtype == nw.Boolean else "number"
            if len(series) <= FEW_ROWS:
                return Numbers(kind, np.array(series.to_list(), dtype=float))
            if dtype.is_integer() and not series.implementation.is_polars():
                return Numbers(kind, series.to_numpy().astype(float))  # Arrow's cast stops at 2^53
            return Numbers(kind, series.cast(nw.Float64).to_numpy())
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            zone = zone or dtype.time_zone
            offset = zone_named(zone).utcoffset(None) if zone[0] in "+-" else None
            local = series.dt.convert_time_zone(zone if offset is None else "UTC")
            clock = local.dt.replace_time_zone(None).to_numpy()
            return days_of(clock + np.timedelta64(offset or 0, "us"), zone)
        if dtype.is_temporal() and dtype != nw.Time:
            series = series.cast(nw.Datetime("ms")) if dtype == nw.Date else series
            return _array_cells(series.to_numpy(), False)

    categorical = dtype in (nw.Categorical, nw.Enum)
    if len(series) <= FEW_ROWS or threadless or not (categorical or dtype == nw.String):
        return _object_cells(series.to_list(), True, categorical)
    text = series.cast(nw.String).fill_null("")
    distinct = text.unique().to_list()
    codes = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
    return Coded(codes.to_numpy(), distinct, categorical)
