"""Writes results as CSV, JSON, Parquet or xlsx. A failure leaves an existing file as it was."""

import gzip
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from stat import S_ISREG
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import polars as pl

from condflow.io.xlsx_writer import write_xlsx
from condflow.persistence.model_file import atomic_path

FORMULA = r"^\s*[-+=@]|^[\t\r]"
SIGNED_NUMBER = r"^\s*([-+][\d.,' ]*([eE][-+]?\d+)?%?)$"


def check_output(output: Path | None, *inputs: Path) -> None:
    """Fail now, and not after the work is done."""
    if output is None or str(output) == "-":
        if any(_same_file(path, sys.stdout) for path in inputs):
            raise ValueError("Standard output goes to an input file. Choose another name.")
        return
    for path in inputs:
        if _same_file(path, output) or (
            path.is_dir() and path.resolve() in output.resolve().parents
        ):
            raise ValueError(f"The output {output} would overwrite an input. Choose another name.")
    folder = output.resolve().parent
    if output.is_dir():
        raise ValueError(f"Cannot write {output}: it is a folder.")
    if not folder.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
    if not os.access(output if output.exists() else folder, os.W_OK):
        raise ValueError(f"Cannot write {output}: permission denied.")


def _same_file(path: Path, output: Path | TextIO) -> bool:
    try:
        read, written = (
            end.stat() if isinstance(end, Path) else os.fstat(end.fileno())
            for end in (sys.stdin if str(path) == "-" else path, output)
        )
    except OSError:
        return False
    return S_ISREG(written.st_mode) and os.path.samestat(read, written)


@contextmanager
def open_output(output: Path | None) -> Iterator[Any]:
    """A binary file. Pipes and devices are written in place, since they cannot be replaced."""
    if output is None or str(output) == "-" or _same_file(output, sys.stdout):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with ExitStack() as stack:
        in_place = output.exists() and not output.is_file()
        path = output if in_place else stack.enter_context(atomic_path(output))
        yield stack.enter_context(path.open("wb"))


def write_frames(frames: Iterable[pl.DataFrame], output: Path | None, as_json: bool) -> None:
    """The name's ending picks the format, which is CSV if it says nothing."""
    name = output.name.lower() if output else ""
    ending = Path(name.removesuffix(".gz")).suffix
    if ending in (".xls", ".xlsm", ".xlsb", ".ods"):
        raise ValueError(f"Cannot write {ending} files. Use .xlsx, .csv, .tsv, .parquet or .json.")
    with ExitStack() as stack:
        file = stack.enter_context(open_output(output))
        if name.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=4, fileobj=file))
        if ending in (".jsonl", ".ndjson"):
            file.writelines(frame.write_ndjson().encode() for frame in frames)
        elif as_json or ending == ".json":
            _json(frames, file)
        elif ending in (".parquet", ".pq", ".xlsx"):
            whole = Path(stack.enter_context(TemporaryDirectory(prefix="condflow-")), "whole")
            (write_xlsx if ending == ".xlsx" else _parquet)(frames, whole)
            shutil.copyfileobj(stack.enter_context(whole.open("rb")), file)
        else:
            _text(frames, file, "\t" if ending in (".tsv", ".tab") else ",")


def _json(frames: Iterable[pl.DataFrame], file: Any) -> None:
    for index, frame in enumerate(frames):
        rows = frame.write_ndjson().rstrip("\n").replace("\n", ",\n")
        file.write(((",\n" if index else "[\n") + rows).encode())
    file.write(b"\n]\n")


def _text(frames: Iterable[pl.DataFrame], file: Any, separator: str) -> None:
    for index, frame in enumerate(frames):
        names = _escape_formulas(pl.Series(frame.columns))
        columns = [
            _escape_formulas(_for_text(series)).alias(name)
            for name, series in zip(names, frame, strict=True)
        ]
        text = pl.DataFrame(columns).write_csv(include_header=not index, separator=separator)
        file.write(text.encode())


def _for_text(series: pl.Series) -> pl.Series:
    """Polars writes neither durations nor nested values to CSV."""
    if series.dtype.is_nested() or series.dtype == pl.Binary:
        raise ValueError(
            f"Column {series.name!r} holds {series.dtype} values, which only .parquet can keep."
        )
    return series.dt.to_string("iso") if series.dtype == pl.Duration else series


def _escape_formulas(series: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running a text as a formula."""
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return series
    text = series.alias("").cast(pl.String)
    risky = text.str.contains(FORMULA) & ~text.str.contains(SIGNED_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text) if risky.any() else text


def write_parts(frames: Iterable[pl.DataFrame], folder: Path) -> list[Path]:
    """One Parquet file for each frame, since Polars cannot append to a file."""
    parts = []
    for index, frame in enumerate(frames):
        parts.append(folder / f"{index}.parquet")
        frame.write_parquet(parts[-1], compression="lz4")
    return parts


def _parquet(frames: Iterable[pl.DataFrame], whole: Path) -> None:
    try:
        pl.scan_parquet(write_parts(frames, whole.parent), glob=False).sink_parquet(whole)
    except pl.exceptions.ComputeError as error:
        raise OSError(f"Cannot write the Parquet file: {error}") from None
