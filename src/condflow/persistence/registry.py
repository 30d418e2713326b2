"""The closed list of classes that a model file may hold, under the names that it gives them."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class Entry(NamedTuple):
    name: str
    cls: type
    fields: dict[str, str]  # the stored name of each of the constructor's parameters


BY_NAME: dict[str, Entry] = {}
BY_CLASS: dict[type, Entry] = {}


def stored(name: str, /, **field_names: str) -> Callable[[Class], Class]:
    """Let a dataclass or an estimator be saved under this name, which must never change.

    A field is stored under its own name, unless `field_names` gives another: after a rename,
    `new="old"` keeps old files readable. Fields hold numbers, text, None, numeric arrays, other
    stored classes, and tuples, lists or dicts of these.
    """

    def register(cls: Class) -> Class:
        # A notebook's cell that is run again defines the same class anew.
        if name in BY_NAME and _path(taken := BY_NAME[name].cls) != _path(cls):
            raise ValueError(f"The stored name {name!r} already belongs to {_path(taken)}.")
        names = {
            field: field_names.get(field, field) for field in inspect.signature(cls).parameters
        }
        if field_names.keys() - names.keys() or len(set(names.values())) < len(names):
            raise ValueError(f"{field_names} must give fields of {name!r} distinct names.")
        BY_NAME[name] = BY_CLASS[cls] = Entry(name, cls, names)
        return cls

    return register


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


class DropsCaches:
    """A dataclass that leaves what it has cached out of its pickles and copies."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
