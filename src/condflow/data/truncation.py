"""Reads `truncation=(low, high)`: a row is in the data only because low < y < high."""

from dataclasses import replace
from typing import Any

import numpy as np

from condflow.data.observations import Observations, RowError, read_numbers
from condflow.numerics.arrays import Floats


def truncated(
    observations: Observations, limits: Any, argument: str = "truncation"
) -> Observations:
    """The observations with their limits. A censored row is cut to what lies between those."""
    if limits is None:
        return observations
    if _is_table(limits):
        limits = tuple(np.asarray(limits).T)
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise ValueError(
            f"{argument} must be a pair (low, high), each a number, an array or None, such as "
            "(deductible, None); or a table with these two columns."
        )
    if len(observations.names) > 1:
        raise ValueError(f"{argument} needs a single target, not {list(observations.names)}.")
    low, high = (
        _read_limit(limit, side, len(observations.y), f"{argument}'s {name} limit")
        for limit, side, name in zip(limits, (-1, 1), ("low", "high"), strict=True)
    )
    y, y_upper = observations.y[:, 0], observations.y_upper[:, 0]
    counted = observations.weights > 0
    if (outside := counted & ((y_upper <= low) | (y >= high) | (low >= high))).any():
        row = int(outside.argmax())
        found = f"{y[row]:g}" if y[row] == y_upper[row] else f"{y[row]:g} to {y_upper[row]:g}"
        raise RowError(
            f"With {argument}, a target lies strictly between its limits, but in row ",
            observations.number(row),
            f" it is {found}, and they are {low[row]:g} and {high[row]:g}.",
        )
    low, high = np.where(counted, low, -np.inf), np.where(counted, high, np.inf)
    if np.isinf(low).all() and np.isinf(high).all():
        return observations
    return replace(
        observations,
        y=np.maximum(y, low)[:, None],
        y_upper=np.minimum(y_upper, high)[:, None],
        limits=np.column_stack([low, high]),
    )


def for_validation(limits: Any, stated: Any) -> Any:
    """A validation set's limits: as stated, or else those that all training rows share."""
    if stated is not None or limits is None:
        return stated
    if _is_table(limits) or any(np.ndim(limit) for limit in limits):
        raise ValueError(
            "truncation differs by row, so a validation set needs truncation_val. Give "
            "(None, None) if its rows are not truncated."
        )
    return limits


def _is_table(limits: Any) -> bool:
    """A search splits a table by rows, which it does not do with a pair of arrays."""
    return len(getattr(limits, "shape", ())) == 2


def _read_limit(limit: Any, side: int, n_rows: int, label: str) -> Floats:
    if limit is None:
        return np.full(n_rows, side * np.inf)
    given = np.full(n_rows, limit) if np.ndim(limit) == 0 else limit
    values = read_numbers(given, label, n_rows)
    if (missing := np.isnan(values)).any():
        raise RowError(
            f"{label} is missing in row ", missing.argmax(), f". Use {side * np.inf} for no limit."
        )
    return values
