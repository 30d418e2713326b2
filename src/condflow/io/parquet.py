"""Parquet files and folders as one table, read a batch at a time.

PyArrow does the reading, since Polars holds a whole row group, which may be the whole file.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

BUFFER = 2**16  # bytes of each column
NO_KEY = "__HIVE_DEFAULT_PARTITION__"
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")

ParquetPaths = str | PathLike[str] | Sequence[str | PathLike[str]]


class Part(NamedTuple):
    source: Path | bytes
    n_rows: int
    fields: dict[str, pa.Field]
    keys: dict[str, str | None]  # columns that the names of its folders give

    def type_of(self, name: str) -> pl.DataType:
        if name in self.fields:
            return pl.Schema(pa.schema([self.fields[name]])).dtypes()[0]
        if name in self.keys:
            return pl.String()
        raise ValueError(f"{_name(self.source)} has no column {name!r}, unlike the others.")


def _name(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "standard input"


def _files_in(folder: Path) -> list[Path]:
    """The files in natural order (part 2 before part 10), without hidden ones (. or _)."""

    def hidden(file: Path) -> bool:
        names = file.relative_to(folder).parts
        return any(name[0] == "." or (name[0] == "_" and "=" not in name) for name in names)

    def place(file: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(40), name) for name in file.parts]

    files = (file for file in folder.rglob("*.parquet") if not (hidden(file) or file.is_dir()))
    return sorted(files, key=lambda file: (place(file), file))


def _sources(paths: ParquetPaths | bytes) -> Iterator[tuple[Path | bytes, dict[str, str | None]]]:
    """Each file and its key=value folders, except those that all the paths lie in."""
    if isinstance(paths, bytes):
        yield paths, {}
        return
    listed = [
        Path(p).expanduser() for p in ([paths] if isinstance(paths, str | PathLike) else paths)
    ]
    if not listed:
        raise ValueError("The list of Parquet files is empty.")
    folders = [(path if path.is_dir() else path.parent).absolute() for path in listed]
    shared = len(Path(os.path.commonpath(folders)).parts)
    for path in listed:
        if not (files := _files_in(path) if path.is_dir() else [path]):
            raise ValueError(f"The folder {path} holds no .parquet file.")
        for file in files:
            pairs = (name.split("=", 1) for name in file.absolute().parts[shared:-1] if "=" in name)
            yield file, {unquote(k): None if v == NO_KEY else unquote(v) for k, v in pairs}


@contextmanager
def _opened(source: Path | bytes) -> Iterator[ParquetFile]:
    with source.open("rb") if isinstance(source, Path) else pa.BufferReader(source) as file:
        try:
            # Spark's INT96 timestamps would be read as nanoseconds, which wrap after the year 2262.
            yield ParquetFile(
                file, buffer_size=BUFFER, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
            name = _name(source)
            raise ValueError(f"{name} is damaged, or cannot be read as Parquet: {error}") from None


def _for_polars(field: pa.Field) -> pa.Field:
    """Replace the types that Polars lacks: JSON by text, and a zone such as +05:30 by UTC."""
    if getattr(field.type, "extension_name", None) == "arrow.json":
        return field.with_type(field.type.storage_type)
    zone = getattr(field.type, "tz", None) or "none"
    return field.with_type(pa.timestamp(field.type.unit, "UTC")) if zone[0] in "+-" else field


def _fields(schema: pa.Schema, source: Path | bytes) -> dict[str, pa.Field]:
    """By name. A blank one becomes "column 3"."""
    fields = {f.name or f"column {j}": _for_polars(f) for j, f in enumerate(schema, 1)}
    if len(fields) < len(schema):
        raise ValueError(f"{_name(source)} has several columns of one name.")
    return fields


def _family(dtype: pl.DataType) -> str:
    """A column's type may differ between files, but only within one family."""
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype in (pl.Date, pl.Datetime):
        return f"dates in {zone}" if (zone := getattr(dtype, "time_zone", None)) else "dates"
    return "numbers" if dtype.is_numeric() else f"{dtype.base_type()} values"


class ParquetFiles:
    """Columns go by name. Only those that are read must be in every file."""

    def __init__(self, paths: ParquetPaths | bytes) -> None:
        self.parts: list[Part] = []
        self.index: set[str] = set()  # the columns in which pandas stored an index
        schema, fields = pa.schema([]), {}
        for source, keys in _sources(paths):
            with _opened(source) as file:
                own = file.schema_arrow
                if not own.remove_metadata().equals(schema, check_metadata=True):
                    schema, fields = own.remove_metadata(), _fields(own, source)
                    stored = (own.pandas_metadata or {}).get("index_columns", ())
                    self.index |= {name for name in stored if isinstance(name, str)}
                    self.index |= set(filter(UNNAMED_INDEX.fullmatch, fields))
                self.parts.append(Part(source, file.metadata.num_rows, fields, keys))
        self.n_rows = sum(part.n_rows for part in self.parts)
        self.parts = [part for part in self.parts if part.n_rows] or self.parts
        self._layouts = list({(id(p.fields), *p.keys): p for p in self.parts}.values())
        self.columns = [
            name
            for name in dict.fromkeys(n for p in self._layouts for n in (*p.fields, *p.keys))
            if not UNNAMED_INDEX.fullmatch(name) or all(name in p.fields for p in self._layouts)
        ]

    def _common_type(self, name: str) -> pl.DataType:
        types = list(dict.fromkeys(part.type_of(name) for part in self._layouts))
        if isinstance(types[0], pl.BaseExtension):
            raise ValueError(
                f"Column {name!r} holds {types[0].ext_name()} values. Leave it out, or store it "
                "as numbers, dates or text."
            )
        # Any other type wins over numbers, since an empty column is usually stored as numbers.
        leading = min(types, key=lambda dtype: (dtype == pl.Null, dtype.is_numeric()))
        alike = [dtype for dtype in types if _family(dtype) == _family(leading)]
        if len(alike) == 1:
            return leading
        if _family(leading) == "text":
            return pl.Categorical()
        empty = [pl.DataFrame(schema={"": dtype}) for dtype in alike]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]

    def batches(self, names: Sequence[str], size: int) -> Iterator[pl.DataFrame]:
        """These columns, in order, `size` rows at a time."""
        types = {name: self._common_type(name) for name in names}
        waiting: list[pl.DataFrame] = []
        n_waiting = 0
        for frame in (frame for part in self.parts for frame in _frames(part, types, size)):
            waiting.append(frame)
            if (n_waiting := n_waiting + len(frame)) >= size:
                joined = pl.concat(waiting)
                yield joined[:size].rechunk()
                waiting, n_waiting = [joined[size:]], n_waiting - size
        if n_waiting:
            yield pl.concat(waiting, rechunk=True)


def _frames(part: Part, types: dict[str, pl.DataType], size: int) -> Iterator[pl.DataFrame]:
    def as_common(series: pl.Series) -> pl.Series:
        dtype = types[series.name]
        if series.dtype == dtype:
            return series
        if series.null_count() == len(series):
            return pl.Series(series.name, dtype=dtype).clear(len(series))
        if _family(series.dtype) != _family(dtype):
            raise ValueError(
                f"Column {series.name!r} holds {_family(series.dtype)} in {_name(part.source)}, "
                f"but {_family(dtype)} in another file."
            )
        return series.cast(dtype)

    names = [name for name in types if name in part.fields]
    stored = pa.schema(part.fields[name] for name in names)
    with _opened(part.source) as file:
        for batch in file.iter_batches(size, columns=stored.names):
            batch = batch if batch.schema == stored else batch.cast(stored)
            columns = pl.DataFrame(batch.rename_columns(names)).to_dict()
            for name in types.keys() - columns.keys():
                key = pl.repeat(part.keys[name], len(batch), dtype=pl.String, eager=True)
                columns[name] = key.alias(name)
            yield pl.DataFrame([as_common(columns[name]) for name in types])
