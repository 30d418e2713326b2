"""The closed list of classes that a model file may hold."""

from dataclasses import fields
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

RECORDS: dict[str, type] = {}


class Lean:
    """A dataclass that leaves what it has cached out of its pickles and copies."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def record(cls: Class) -> Class:
    """Let a dataclass or an estimator be saved. Its name and fields become part of the format.

    Fields hold numbers, text, None, numeric arrays, other records, and tuples, lists or dicts
    of these.
    """
    RECORDS[cls.__name__] = cls
    return cls
