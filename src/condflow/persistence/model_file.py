"""The model file: arrays and one JSON document in a safetensors container."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fsync
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from sklearn import model_selection

from condflow.persistence import migrations
from condflow.persistence.registry import BY_CLASS, BY_NAME, stored

DOCUMENT = "document"  # an array of UTF-8 bytes, since a header's size is limited

# Settings that may hold any object, and that no prediction needs.
FITTING_ONLY = {"cv", "random_state"}
for _name in model_selection.__all__:
    if _name.endswith(("KFold", "Split", "Out")) and not _name.startswith("Base"):
        stored(_name)(getattr(model_selection, _name))

Arrays = dict[str, np.ndarray]


class _UnknownClassError(Exception):
    """The file is sound, but holds a class that this process has not registered."""


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """A temporary sibling to write to, which replaces `path` only if nothing goes wrong."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        yield temporary
        with temporary.open("rb+") as written:
            fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write(model: Any, path: str | PathLike[str]) -> None:
    arrays: Arrays = {}
    document = json.dumps(_encode(model, arrays)).encode()
    arrays[DOCUMENT] = np.frombuffer(document, dtype=np.uint8)
    version = str(migrations.FORMAT_VERSION)
    header = {"format": "condflow", "version": version, "sha256": _digest(arrays)}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(arrays, metadata=header))


def read(path: str | PathLike[str]) -> Any:
    Path(path).open("rb").close()  # the usual errors for a missing file or a folder
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            _check_header(header, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is not a condflow model, or it is truncated.") from error
    if header.get("sha256") != _digest(arrays):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    try:
        return _decode(json.loads(arrays[DOCUMENT].tobytes()), arrays, int(header["version"]))
    except _UnknownClassError as error:
        raise ValueError(
            f"{path} holds a {str(error)!r}, which is not known here. If that is a flow of your "
            "own, import the module that registers it before loading. Otherwise upgrade condflow."
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: cannot read {error!r}.") from error


def _check_header(header: dict[str, str], path: str | PathLike[str]) -> None:
    if header.get("format") != "condflow" or not header.get("version", "").isdecimal():
        raise ValueError(f"{path} is not a condflow model.")
    if int(header["version"]) > migrations.FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer condflow, in format {header['version']}; this one reads "
            f"formats up to {migrations.FORMAT_VERSION}. Upgrade condflow."
        )


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


def _encode(value: Any, arrays: Arrays) -> Any:
    """A JSON value. Whatever JSON lacks is an object whose `type` says what it is."""

    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, arrays) for key, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"type": "dict", "items": _encode([list(pair) for pair in value.items()], arrays)}
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            return {"type": "objects", "items": _encode(value.tolist(), arrays)}
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C", copy=None)
        return {"type": "array", "name": name}
    if (entry := BY_CLASS.get(type(value))) is None:
        raise TypeError(
            f"A {type(value).__name__} cannot be saved in a condflow model file. A flow of your "
            "own needs condflow.flows.register_flow."
        )
    state = vars(value) | getattr(value, "cvargs", {})  # where repeated splitters keep n_splits
    fields = {name: state[field] for field, name in entry.fields.items()}
    fitted = {
        key: item for key, item in state.items() if is_fitted_state(key) and key not in entry.fields
    }
    for key in FITTING_ONLY & fields.keys():
        try:
            _encode(fields[key], {})
        except TypeError:
            fields[key] = f"a {type(fields[key]).__name__}, which was not saved"
    return {"type": entry.name, "fields": each(fields), "fitted": each(fitted)}


def _decode(value: Any, arrays: Arrays, version: int) -> Any:
    def decode(item: Any) -> Any:
        return _decode(item, arrays, version)

    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "tuple":
            return tuple(decode(value["items"]))
        case "dict":
            return dict(decode(value["items"]))
        case "objects":
            return np.array(decode(value["items"]), dtype=object)
        case "array":
            return arrays[value["name"]]
    if (entry := BY_NAME.get(value["type"])) is None:
        raise _UnknownClassError(value["type"])
    fields = {name: decode(item) for name, item in value["fields"].items()}
    fields = migrations.migrate(entry.name, fields, version)
    parameters = {name: field for field, name in entry.fields.items()}
    built = entry.cls(**{parameters[name]: item for name, item in fields.items()})
    for key, item in value["fitted"].items():
        if is_fitted_state(key):
            setattr(built, key, decode(item))
    return built


def is_fitted_state(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")
