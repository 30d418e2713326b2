"""The many ways to hold a table, reduced to three: a frame, a record array or a plain array."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from condflow.data.arrays import record_array, unmasked

DENSE_COPIES = 4  # of a table, about, that fitting holds at once


def as_table(X: Any, n_features: int | None = None) -> Any:
    """X as a frame, a record array or a 2-D array. `n_features` is the fitted model's, if any."""
    if issparse(X):
        return _as_matrix(_dense(X), n_features)
    if not isinstance(X, np.ndarray | Sequence | Mapping):
        wrapped = nw.from_native(X, pass_through=True, allow_series=True)
        if isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
            return X
        # A row of a pandas frame has the column names as its index.
        if n_features and hasattr(X, "iloc") and any(isinstance(key, str) for key in X.index):
            return X.to_frame().T
    if isinstance(X, Mapping):
        return _from_columns(X)
    if isinstance(X, Sequence) and len(X) and all(isinstance(row, Mapping) for row in X):
        names = dict.fromkeys(name for row in X for name in row)
        return _from_columns({name: [row.get(name) for row in X] for name in names})
    return _as_matrix(X, n_features)


def _dense(matrix: Any) -> np.ndarray:
    size = 8 * np.prod(matrix.shape, dtype=float)
    if hasattr(os, "sysconf"):  # Windows has none, and itself refuses memory that it lacks
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if DENSE_COPIES * size > memory:
            raise ValueError(
                f"The sparse X of shape {matrix.shape} takes {size / 1e9:,.1f} GB as a dense "
                "table, too much for this machine. Reduce its columns, as with TruncatedSVD."
            )
    return matrix.toarray()


def _as_array(values: Any) -> np.ndarray:
    values = unmasked(values)
    array = np.asarray(values)
    if array.dtype.kind in "SU" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)  # or NumPy turns the numbers into text too
    return array


def _as_matrix(X: Any, n_features: int | None) -> np.ndarray:
    if isinstance(X, np.ma.mvoid):
        X = X.reshape(1)
    try:
        array = _as_array(X)
    except ValueError:
        raise ValueError("The rows of X differ in length.") from None
    if array.dtype.names is not None and array.ndim < 2:
        return array.reshape(-1)
    if array.ndim != 2 or array.dtype.names:
        advice = _how_to_reshape(X, len(array), n_features) if array.ndim == 1 else ""
        found = f"has shape {array.shape}" if array.ndim else f"is a {type(X).__name__}"
        raise ValueError(f"X must be a table of rows and columns, but {found}.{advice}")
    return array


def _how_to_reshape(X: Any, length: int, n_features: int | None) -> str:
    """Only a reshape that gives as many columns as the model needs, in words that X knows."""
    if hasattr(X, "reshape") and not hasattr(X, "to_frame"):
        column, row = "X.reshape(-1, 1)", "X.reshape(1, -1)"
    else:
        column, row = "np.array(X).reshape(-1, 1)", "np.array(X).reshape(1, -1)"
    if n_features in (None, 1):
        column = "X.to_frame()" if hasattr(X, "to_frame") else column
        return f" Reshape your data with {column} if it is one feature."
    if length == n_features:
        return f" Reshape your data with {row} if it is one row."
    return f" The model has {n_features} features."


def _from_columns(columns: Mapping[Any, Any]) -> Any:
    """A single value serves every row, so a dict of single values is one row."""
    lengths = {name: len(cells) for name, cells in columns.items() if _is_column(cells)}
    n_rows = max(lengths.values(), default=1)
    if short := [name for name, length in lengths.items() if length != n_rows]:
        raise ValueError(
            f"The columns of X differ in length: {short[0]!r} has {lengths[short[0]]}, "
            f"and the longest {n_rows}."
        )
    filled = {
        name: cells if name in lengths else [cells] * n_rows for name, cells in columns.items()
    }
    # A library's own columns go into its own frame, which keeps categories and time zones.
    pandas = sys.modules.get("pandas")
    if pandas and any(_library(cells) == "pandas" for cells in filled.values()):
        return pandas.DataFrame(
            {
                name: getattr(cells, "array", cells)  # by position, as y is, and not by index
                if _library(cells) == "pandas"
                else _column_array(name, cells)
                for name, cells in filled.items()
            }
        )
    named = {str(name): cells for name, cells in filled.items()}
    for library in ("polars", "pyarrow"):
        if any(_library(cells) == library for cells in filled.values()):
            plain = {name: unmasked(cells) for name, cells in named.items()}
            return nw.from_dict(plain, backend=library).to_native()
    return record_array({name: _column_array(name, cells) for name, cells in named.items()})


def _library(cells: Any) -> str:
    return type(cells).__module__.partition(".")[0]


def _is_column(cells: Any) -> bool:
    sized = hasattr(cells, "__len__") and getattr(cells, "ndim", 1) > 0
    return sized and not isinstance(cells, str | bytes | Mapping | set)


def _column_array(name: Any, cells: Any) -> np.ndarray:
    if isinstance(cells, Sequence):  # each cell keeps its own type, as in a list of rows
        cells = [None if cell is np.ma.masked else cell for cell in cells]
        return np.fromiter(cells, object, len(cells))
    if (array := _as_array(cells)).ndim != 1:
        raise ValueError(f"Column {name!r} must have one axis, but has shape {array.shape}.")
    return array
