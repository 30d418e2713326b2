"""Brings the document of an older model file up to the current format."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

FORMAT_VERSION = 2

READS = {"scouts": "base_learners", "contrasts": "minor_components", "ramps": "piecewise_linear"}


def _to_format_2(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Kinds of input have new names, and a bound's mass is now listed among the masses."""
    if name == "Recipe":
        return fields | {"reads": tuple(READS.get(kind, kind) for kind in fields["reads"])}
    if name == "TargetSpace":
        pairs = zip(fields["targets"], fields["axes"], strict=True)
        targets = (t if axis.grid else replace(t, masses=axis.masses) for t, axis in pairs)
        return fields | {"targets": tuple(targets)}
    return fields


# MIGRATIONS[v](name, fields) takes the stored fields of one object, whose own parts are already
# built, from format v to v + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {1: _to_format_2}


def migrate(name: str, fields: dict[str, Any], version: int) -> dict[str, Any]:
    for older in range(version, FORMAT_VERSION):
        fields = MIGRATIONS[older](name, fields)
    return fields
