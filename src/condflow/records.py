"""The closed list of classes that a model file may hold."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)

RECORDS: dict[str, type] = {}


def record(cls: Class) -> Class:
    """Let a dataclass or an estimator be saved. Its name and fields become part of the format.

    Fields hold numbers, text, None, numeric arrays, other records, and tuples, lists or dicts
    of these.
    """
    RECORDS[cls.__name__] = cls
    return cls
