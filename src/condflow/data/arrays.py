"""A user's array as a plain one, without what `np.asarray` would silently lose or make up."""

from datetime import date, time, timedelta
from typing import Any

import numpy as np

from condflow.numerics.arrays import Floats

MAX_DECIMALS = 7  # float16 resolves nothing finer
_TEMPORAL = (date, time, timedelta, np.datetime64, np.timedelta64)


def unmasked(values: Any) -> Any:
    """Masked entries become NaN, NaT or None. Whatever has no mask is returned as it is."""
    if isinstance(values, list | tuple):
        has_masks = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values)))
        return list(map(unmasked, values)) if has_masks else values
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.names:
        return record_array({name: unmasked(values[name]) for name in values.dtype.names})
    if not np.ma.is_masked(values):
        return values.data
    missing = {"f": np.nan, "m": "NaT", "M": "NaT"}.get(values.dtype.kind)
    plain = values.data.astype(object if missing is None else values.dtype)
    plain[values.mask] = missing
    return plain[()]


def record_array(columns: dict[str, np.ndarray]) -> np.ndarray:
    """One record for each row of these columns, which are equally long."""
    formats = [(column.dtype, column.shape[1:]) for column in columns.values()]
    n_rows = max(map(len, columns.values()), default=0)
    records = np.empty(n_rows, np.dtype({"names": list(columns), "formats": formats}))
    for name, column in columns.items():
        records[name] = column
    return records


def require_real(array: np.ndarray, label: str) -> None:
    """Refuse what NumPy would cast to a wrong float, such as 240 hours to 240."""
    types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    if any(issubclass(kind, complex | np.complexfloating) for kind in types):
        raise ValueError(f"Complex data not supported: {label} must hold real numbers.")
    if any(issubclass(kind, _TEMPORAL) for kind in types):
        raise ValueError(
            f"{label} holds dates or durations. Convert them to numbers, such as days."
        )


def from_float16(values: np.ndarray) -> Floats:
    """The decimals that were stored, such as 0.1 for 0.09998, or else the exact values.

    Other types need no such care: grids are matched to the precision of float32.
    """
    exact, finite = values.astype(np.float64), np.isfinite(values)
    if not finite.any():
        return exact
    resolution = np.median(np.abs(exact[finite])) * float(np.finfo(np.float16).eps) / 2
    for decimals in range(MAX_DECIMALS + 1):
        if 10.0**-decimals <= resolution:  # any values would pass
            break
        rounded = np.asarray(exact.round(decimals))
        if (rounded.astype(np.float16) == values)[finite].all():
            return rounded
    return exact
