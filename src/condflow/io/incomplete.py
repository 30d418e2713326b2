"""Censoring and truncation, as a file's columns state them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from condflow.data.observations import RowError
from condflow.io.raw import Batch
from condflow.io.reader import Reader, kind_of
from condflow.numerics.arrays import Floats

CENSORING = ("right-censored", "left-censored", "interval-end")
TRUNCATION = ("truncated-below", "truncated-above")  # each a column, or one number for all rows


def read_ends(reader: Reader, cells: Batch, y: Floats, roles: Mapping[str, Any]) -> Floats | None:
    """The interval that holds each row's target, (n, 2); None if no column says so."""
    if not roles.keys() & set(CENSORING):
        return None
    ends = np.column_stack([y, y])
    if name := roles.get("interval-end"):
        stated = reader.read(cells, {name: "number"})[name].to_numpy()
        ends[:, 1] = np.where(np.isnan(stated), y, stated)
    for role, end, beyond in (("right-censored", 1, np.inf), ("left-censored", 0, -np.inf)):
        if name := roles.get(role):
            ends[_flags(reader, cells, name, role), end] = beyond
    if (both := np.isinf(ends).all(axis=1)).any():
        raise RowError("The target is both right- and left-censored in row ", both.argmax(), ".")
    return ends


def read_limits(reader: Reader, cells: Batch, n: int, roles: Mapping[str, Any]) -> Floats | None:
    """Each row's truncation limits, (n, 2). An empty cell means that there is none."""
    if not roles.keys() & set(TRUNCATION):
        return None
    limits = np.outer(np.ones(n), [-np.inf, np.inf])
    for limit, role in zip(limits.T, TRUNCATION, strict=True):
        if isinstance(stated := roles.get(role, np.nan), str):
            stated = reader.read(cells, {stated: "number"})[stated].to_numpy()
        np.copyto(limit, stated, where=~np.isnan(stated))
    return limits


def _flags(reader: Reader, cells: Batch, name: str, role: str) -> np.ndarray:
    kind = "number" if kind_of(cells[name], target=True) == "number" else "boolean"
    values = reader.read(cells, {name: kind})[name].cast(float).to_numpy()
    if (bad := ~np.isin(values, (0, 1))).any():
        found = "no value" if np.isnan(values[bad][0]) else f"{values[bad][0]:g}"
        raise RowError(
            f"The {role} column {name!r} must hold true or false, or 1 or 0, but row ",
            bad.argmax(),
            f" has {found}.",
        )
    return values == 1
