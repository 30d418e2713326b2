"""Brings the document of an older model file up to the current format."""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 1

# MIGRATIONS[v](name, fields) takes the stored fields of one object, whose own parts are already
# built, from format v to v + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {}


def migrate(name: str, fields: dict[str, Any], version: int) -> dict[str, Any]:
    for older in range(version, FORMAT_VERSION):
        fields = MIGRATIONS[older](name, fields)
    return fields
