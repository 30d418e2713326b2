"""Reads what a user passes beside the features: targets, censoring, weights and groups."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from condflow.data.arrays import from_float16, require_real, unmasked
from condflow.numerics.arrays import Floats

MAX_TARGETS = 64


class RowError(ValueError):
    """An error about one row: `RowError(text before, row, text after)`.

    The row is kept apart from the text, so that a caller who numbers rows differently, as a file
    does, can raise it again with its own number.
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))


@dataclass(frozen=True)
class Observations:
    """Each target lies in [y, y_upper]; the ends are equal where it is not censored."""

    y: Floats  # (n, d)
    y_upper: Floats  # (n, d)
    weights: Floats  # (n,)
    names: tuple[str, ...]
    numbers: NDArray[np.intp] | None = None  # of the rows, if they were picked from a larger table
    limits: Floats | None = None  # (n, 2): a truncated row is only there since y lies between them

    def number(self, row: int) -> int:
        return row if self.numbers is None else self.numbers[row]

    def refuse(self, bad: NDArray[np.bool_], problem: str) -> None:
        """Raise an error that names the first of the `bad` cells, if there is one."""
        if bad.any():
            row, column = np.argwhere(bad)[0]
            y, y_upper = self.y[row, column], self.y_upper[row, column]
            censored = not np.array_equal(y, y_upper, equal_nan=True)
            found = f"y = {y}, y_upper = {y_upper}" if censored else f"{y}"
            name = self.names[column]
            raise RowError(f"Target {name!r} {problem} in row ", self.number(row), f" ({found}).")


def read_observations(
    y: Any,
    n_rows: int | None = None,
    *,
    y_upper: Any = None,
    sample_weight: Any = None,
    names: tuple[str, ...] | None = None,
) -> Observations:
    """Check and convert the targets of `n_rows` rows. Given `names`, frames are matched to them."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    lower, names = _read_targets(y, "y", n_rows, names)
    upper = lower if y_upper is None else _read_targets(y_upper, "y_upper", len(lower), names)[0]
    observations = Observations(lower, upper, _read_weights(sample_weight, len(lower)), names)
    observations.refuse(np.isnan(lower), "contains NaN or a missing value")
    observations.refuse(np.isnan(upper), "contains NaN in y_upper (use inf for an open end)")
    observations.refuse(np.isinf(lower) & (lower == upper), "contains infinity")
    observations.refuse(upper < lower, "has y_upper below y")
    return observations


def read_groups(groups: Any, n_rows: int) -> NDArray[np.intp] | None:
    """A code from 0 up for each row's group, in the order of the sorted labels."""
    if groups is None:
        return None
    return np.unique(read_labels(groups, n_rows), return_inverse=True)[1]


def read_labels(groups: Any, n_rows: int, argument: str = "groups") -> np.ndarray:
    """Each row's group, as numbers or as text."""
    labels = _read_vector(groups, argument, n_rows)
    missing = labels != labels if labels.dtype != object else _is_missing(labels).astype(bool)
    if missing.any():
        raise RowError(f"{argument} has a missing value in row ", missing.argmax(), ".")
    if labels.dtype == object:
        labels = np.array(labels.tolist())  # numbers stay numbers, whatever held them
    return labels if labels.dtype.kind in "biuf" else labels.astype(str)


# pandas' NA has no truth value, so it is recognised by `cell == cell` not being a boolean.
_is_missing = np.frompyfunc(
    lambda cell: cell is None or not isinstance(same := cell == cell, bool | np.bool_) or not same,
    1,
    1,
)


def _read_targets(
    data: Any, argument: str, n_rows: int | None, names: tuple[str, ...] | None
) -> tuple[Floats, tuple[str, ...]]:
    columns, found = _read_columns(data, argument, n_rows)
    if names is None:
        if not 1 <= len(columns) <= MAX_TARGETS:
            raise ValueError(
                f"{argument} has {len(columns)} columns; 1 to {MAX_TARGETS} targets are supported."
            )
        names = found or _default_names(len(columns))
    elif found and set(names) <= set(found):
        columns = [columns[found.index(name)] for name in names]
    elif found and len(found) > 1 and names != _default_names(len(names)):
        absent = next(name for name in names if name not in found)
        raise ValueError(f"{argument} has no column {absent!r}; it has {list(found)}.")
    if len(columns) != len(names):
        raise ValueError(f"{argument} has {len(columns)} columns, for the targets {list(names)}.")
    label = "Target {!r}" if argument == "y" else f"{argument} of target {{!r}}"
    numbers = [_numbers(c, label.format(name)) for c, name in zip(columns, names, strict=True)]
    return np.column_stack(numbers), names


def _default_names(count: int) -> tuple[str, ...]:
    return ("y",) if count == 1 else tuple(f"y{j}" for j in range(count))


def _read_columns(
    data: Any, argument: str, n_rows: int | None
) -> tuple[list[np.ndarray], tuple[str, ...] | None]:
    """The columns of a frame, series or array, and their names if these are text."""
    table = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series | nw.DataFrame):
        series = [table] if isinstance(table, nw.Series) else list(table.iter_columns())
        columns, names = [s.to_numpy() for s in series], tuple(s.name for s in series)
        length = len(table)
    else:
        array = np.asarray(unmasked(data))
        if array.ndim not in (1, 2):
            raise ValueError(
                f"{argument} must be a dense array with one row for each row of X, "
                f"but has shape {array.shape}."
            )
        columns, names, length = [array] if array.ndim == 1 else list(array.T), (), len(array)
    if n_rows is not None and length != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {argument} has {length} rows, "
            f"but {n_rows} are expected."
        )
    if length == 0:
        raise ValueError(f"{argument} has no rows (0 samples).")
    named = names and all(isinstance(name, str) and name for name in names)
    return columns, names if named else None


def _read_vector(data: Any, argument: str, n_rows: int) -> np.ndarray:
    columns, _ = _read_columns(data, argument, n_rows)
    if len(columns) != 1:
        raise ValueError(f"{argument} must be one column, but has {len(columns)}.")
    return columns[0]


def _numbers(column: np.ndarray, label: str) -> Floats:
    if column.dtype == np.float16:
        return from_float16(column)
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    require_real(column, label)
    cells = column.astype(object)
    cells = np.where(_is_missing(cells).astype(bool), np.nan, cells)
    numbers = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            numbers[row] = float(cell)
        except (TypeError, ValueError):
            raise RowError(f"{label} must hold numbers, but row ", row, f" is {cell!r}.") from None
    return numbers


def read_numbers(data: Any, argument: str, n_rows: int) -> Floats:
    """One number for each row, NaN where it is missing."""
    return _numbers(_read_vector(data, argument, n_rows), argument)


def _read_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = read_numbers(sample_weight, "sample_weight", n_rows)
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        row = bad.argmax()
        raise RowError(
            "sample_weight must be finite and not negative, but row ", row, f" is {weights[row]}."
        )
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
