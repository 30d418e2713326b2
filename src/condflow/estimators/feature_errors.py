"""Predictions for features with known Gaussian errors: the average over what they may truly be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import ndtri

from condflow.data.arrays import record_array
from condflow.data.columns import open_table
from condflow.data.containers import as_table
from condflow.data.schema import Schema
from condflow.data.values import locate
from condflow.distribution.broadcasting import numbers
from condflow.distribution.chunks import Chunks
from condflow.distribution.density import Density, Rows
from condflow.distribution.distribution import Distribution
from condflow.distribution.pooling import in_memory, mixtures
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.quadrature import sobol_points

N_POINTS = 64  # at which each row is predicted

# From perturbed rows of `schema.read(X)`, and the row of X that each came from.
Predict = Callable[[Floats, Index], Distribution]


def read_errors(X_error: Any, schema: Schema, values: Floats) -> Floats:
    """A standard deviation for each of the values (n, k), and zero where one is missing."""
    names, errors = [column.name for column in schema.columns], np.zeros(values.shape)
    if (given := _by_name(X_error)) is not None:
        try:
            found = [_position(key, names) for key in given]
        except ValueError as error:
            raise ValueError(f"X_error: {error}") from None
        for j, cells in zip(found, given.values(), strict=True):
            column = numbers(cells, f"X_error for {names[j]!r}")
            if column.shape not in ((), (len(values),)):
                raise ValueError(
                    f"X_error for {names[j]!r} must be one number, or one for each of the "
                    f"{len(values):,} rows, but has shape {column.shape}."
                )
            errors[:, j] = column
    elif (array := numbers(X_error, "X_error")).ndim == 0:
        errors[:, [column.kind == "number" for column in schema.columns]] = array
    elif array.shape in (values.shape, values.shape[1:]):
        errors[:] = array
    elif array.shape == values.shape[:1] and len(names) == 1:
        errors[:, 0] = array
    else:
        raise ValueError(
            f"X_error has shape {array.shape}. Give one number, one for each of the {len(names)} "
            f"features, an array of shape {values.shape}, or a dict or frame by column name."
        )

    errors[np.isnan(values)] = 0.0
    if (wrong := ~np.isfinite(errors) | (errors < 0)).any():
        row, j = np.argwhere(wrong)[0]
        raise ValueError(
            f"X_error for {names[j]!r} is {errors[row, j]:g} in row {row}. It must be a standard "
            "deviation: finite, and 0 for an exact value."
        )
    for j in np.flatnonzero(errors.any(axis=0)).tolist():
        if (kind := schema.columns[j].kind) not in ("number", "date"):
            raise ValueError(f"X_error cannot apply to {names[j]!r}, which is a {kind}.")
    return errors


def _by_name(X_error: Any) -> Mapping[Any, Any] | None:
    if isinstance(X_error, Mapping):
        return X_error
    if hasattr(X_error, "iloc") and X_error.ndim == 1:  # a pandas Series, such as frame.std()
        return X_error.to_dict() if any(isinstance(key, str) for key in X_error.index) else None
    is_table = hasattr(X_error, "columns") or getattr(getattr(X_error, "dtype", 0), "names", None)
    if is_table and (table := open_table(X_error)).named:
        frame = as_table(X_error)
        labels = getattr(frame, "columns", table.names) if hasattr(frame, "iloc") else table.names
        return {name: frame[label] for name, label in zip(table.names, labels, strict=True)}
    return None


def _position(key: Any, names: list[str]) -> int:
    if isinstance(key, int | np.integer) and str(key) not in names and 0 <= key < len(names):
        return int(key)
    return locate([str(key)], names, list_names=True)[0]


@cache
def _normal_points(k: int) -> Floats:
    """Fixed quasi-random points (N_POINTS, k), with a mean of 0 and variances of 1."""
    points = ndtri(sobol_points(N_POINTS, k))
    if k > N_POINTS // 2:
        return points / points.std(axis=0)
    # With so few columns, their correlations can be made exactly 0 too.
    left, _, right = np.linalg.svd(points, full_matrices=False)
    return np.sqrt(N_POINTS) * left @ right


@dataclass(frozen=True)
class _Averaged:
    predict: Predict
    values: Floats
    errors: Floats

    def __call__(self, rows: Rows) -> Density:
        chosen = np.arange(*rows.indices(len(self.values))) if isinstance(rows, slice) else rows
        sizes = np.where(self.errors[chosen].any(axis=1), N_POINTS, 1)
        owners = np.repeat(chosen, sizes)
        # Any N_POINTS positions in a row have all the remainders, so each point comes once.
        points = _normal_points(self.values.shape[1])[np.arange(len(owners)) % N_POINTS]
        dist = self.predict(self.values[owners] + self.errors[owners] * points, owners)
        return mixtures(in_memory(dist._chunks), np.repeat(1 / sizes, sizes), sizes)


def average_over_errors(predict: Predict, values: Floats, errors: Floats) -> Distribution:
    """For each row, the mixture of its predictions at points that stand for its errors."""
    if not errors.any():
        return predict(values, np.arange(len(values)))
    one = predict(values[:1], np.zeros(1, dtype=np.intp))
    floats = N_POINTS * (one._chunks.floats_per_row + values.shape[1])
    return one._over(Chunks(_Averaged(predict, values, errors), len(values), floats), one.names)


def through_table(predict: Callable[[Any], Distribution], X: Any, X_error: Any) -> Distribution:
    """For a model that takes only whole tables, such as a Pipeline: errors are in X's own units."""
    X = as_table(X)
    schema = Schema.infer(X)
    errors = read_errors(X_error, schema, values := schema.read(X))
    noisy = np.flatnonzero(errors.any(axis=0)).tolist()
    if dates := [schema.columns[j].name for j in noisy if schema.columns[j].kind == "date"]:
        raise ValueError(f"X_error cannot apply to the dates in {dates[0]!r} through a Pipeline.")
    table = X.copy() if isinstance(X, np.ndarray) else nw.from_native(X, eager_only=True).clone()
    return average_over_errors(partial(_on_table, predict, table, noisy), values, errors)


def _on_table(
    predict: Callable[[Any], Distribution],
    table: Any,
    noisy: list[int],
    values: Floats,
    rows: Index,
) -> Distribution:
    table = table[rows]
    if isinstance(table, nw.DataFrame):
        names, backend = table.columns, table.implementation
        new = [nw.new_series(names[j], values[:, j], backend=backend) for j in noisy]
        return predict(table.with_columns(new).to_native())
    if fields := table.dtype.names:
        columns = {name: table[name] for name in fields} | {fields[j]: values[:, j] for j in noisy}
        return predict(record_array(columns))
    table = table.astype(float if table.dtype.kind in "biuf" else object)
    table[:, noisy] = values[:, noisy]
    return predict(table)
