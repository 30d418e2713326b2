"""Finds the columns that `exposure` and `monotonic_cst` name."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from condflow.data.schema import Schema
from condflow.data.values import locate


class Constraints(NamedTuple):
    signs: dict[int, int]  # of the monotone columns
    exposure: int | None

    @classmethod
    def of(cls, monotonic_cst: Any, exposure: Any, schema: Schema) -> Self:
        signs = _signs(monotonic_cst, schema)
        column = None if exposure is None else _position(exposure, "exposure", schema)
        if column is not None:
            name, kind = schema.columns[column].name, schema.columns[column].kind
            if kind != "number":
                raise ValueError(f"exposure needs a column of numbers, but {name!r} is a {kind}.")
            if column in signs:
                raise ValueError(f"{name!r} is the exposure, so monotonic_cst cannot name it too.")
        return cls(signs, column)

    @property
    def stated(self) -> list[str]:
        """The settings that are in effect."""
        return ["exposure"] * (self.exposure is not None) + ["monotonic_cst"] * bool(self.signs)


def _signs(setting: Any, schema: Schema) -> dict[int, int]:
    if setting is None:
        return {}
    if not isinstance(setting, Mapping):
        if np.shape(setting) != (len(schema.columns),):
            raise ValueError(
                "monotonic_cst must be a dict such as {'age': 1}, or hold a sign for each of the "
                f"{len(schema.columns)} features; got {setting!r}."
            )
        setting = dict(enumerate(setting))
    signs: dict[int, int] = {}
    for key, sign in setting.items():
        column = schema.columns[position := _position(key, "monotonic_cst", schema)]
        if not isinstance(sign, Real) or isinstance(sign, bool) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst takes 1, -1 or 0, but has {sign!r} for {key!r}.")
        if sign and column.kind == "category":
            raise ValueError(
                f"monotonic_cst names {column.name!r}, whose categories have no order. "
                "Convert them to numbers."
            )
        if signs.setdefault(position, round(float(sign))) != sign:
            raise ValueError(f"monotonic_cst gives {column.name!r} two different signs.")
    return {position: sign for position, sign in sorted(signs.items()) if sign}


def _position(key: Any, setting: str, schema: Schema) -> int:
    names = [column.name for column in schema.columns]
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(names):
        return int(key)
    if not isinstance(key, str):
        raise ValueError(
            f"{setting} takes a column's name, or its position from 0 to {len(names) - 1}; "
            f"got {key!r}."
        )
    if not schema.named and key not in names:
        raise ValueError(
            f"{setting} names {key!r}, but X has no column names. Give the column's position, or "
            'in a Pipeline keep the names with set_output(transform="pandas").'
        )
    try:
        return locate([key], names, list_names=True)[0]
    except ValueError as error:
        raise ValueError(f"{setting}: {error}") from None
