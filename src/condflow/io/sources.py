"""Opens a file as CSV, a workbook or Parquet. Its first bytes say which."""

import csv
import gzip
import io
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import python_calamine as calamine

from condflow.data.values import Matcher, listing
from condflow.io.formulas import uncalculated_formulas
from condflow.io.layout import HEAD_ROWS, Row, StoredNumber, Uncalculated, count_matches, find_table
from condflow.io.options import ReadOptions
from condflow.io.raw import Batch, RawColumn, Source, batch_rows

PARQUET_MAGIC, GZIP_MAGIC = b"PAR1", b"\x1f\x8b"
MAX_FIELD = 2**31 - 1  # characters: the highest limit that `csv` takes on every platform
WORKBOOK_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # xlsx and ods; xls
DAMAGE = EOFError, gzip.BadGzipFile, zlib.error, calamine.CalamineError, BadZipFile, ParseError


@contextmanager
def open_source(path: Path, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Source]:
    """The names that are `wanted` help to find the sheet and its header."""
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    try:
        with ExitStack() as stack:
            if path.is_dir() and not piped:
                yield _parquet(name, path, options)
                return
            file: Any = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            file = file if hasattr(file, "peek") else io.BufferedReader(file)
            on_disk, magic = path.is_file() and not piped, file.peek(4)[:4]
            if magic == PARQUET_MAGIC:
                yield _parquet(name, path if on_disk else file.read(), options)
            elif magic in WORKBOOK_MAGIC:
                yield _workbook(name, io.BytesIO(file.read()), options, wanted)
            else:
                stream = gzip.open(file) if magic.startswith(GZIP_MAGIC) else file  # noqa: SIM115
                text = stack.enter_context(io.TextIOWrapper(stream, options.encoding, newline=""))
                source = _text(name, text, options, wanted)
                if on_disk:
                    source.progress = lambda: file.tell() / path.stat().st_size
                yield source
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {getattr(error, 'encoding', options.encoding)} text. Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except DAMAGE as error:
        raise ValueError(f"{name} is damaged, or not a table: {error}") from None


def _parquet(name: str, stored: Path | bytes, options: ReadOptions) -> Source:
    from condflow.io.parquet import ParquetFiles

    files, done = ParquetFiles(stored), 0
    if not (n_rows := files.n_rows):
        raise ValueError(f"{name} has no rows.")

    def batches(names: Sequence[str]) -> Iterator[Batch]:
        nonlocal done
        done = 0
        for part in files.batches(names, batch_rows(len(names))):
            rows = np.arange(done, done := done + len(part)) + 1
            yield {raw.name: RawColumn(raw.name, rows, raw, options.missing) for raw in part}

    return Source(name, files.columns, batches, n_rows=n_rows, progress=lambda: done / n_rows)


def _text(name: str, lines: Iterator[str], options: ReadOptions, wanted: Sequence[str]) -> Source:
    head = list(islice(lines, HEAD_ROWS + (options.header_row or 0)))
    csv.field_size_limit(MAX_FIELD)
    separator = options.separator or _separator(head)

    def rows() -> Iterator[Row]:
        reader = csv.reader(
            chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        done = 0
        try:
            for row in reader:
                yield row
                done = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{name} has a stray or unclosed quote, in the row that starts in line "
                f"{done + 1}: {error}."
            ) from None

    return replace(find_table(name, rows(), options, wanted), separator=separator)


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of fields."""

    def evenness(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((n, width) for width, n in widths.items()), default=(0, 0))

    best = max("\t;,|", key=evenness)
    return best if evenness(best)[0] else ","


def _workbook(name: str, file: io.BytesIO, options: ReadOptions, wanted: Sequence[str]) -> Source:
    book = calamine.CalamineWorkbook.from_filelike(file)
    can_merge = not name.lower().endswith(".ods")  # the reader does not list their merged cells
    sheets = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        and (options.sheet or sheet.visible == calamine.SheetVisibleEnum.Visible)
    ]

    def rows(sheet: str, limit: int | None = None) -> Iterator[Row]:
        grid = book.get_sheet_by_name(sheet, load_merged_cells=can_merge)
        cells = grid.to_python(skip_empty_area=False, nrows=limit)
        if limit is None:
            _put_formulas(cells, uncalculated_formulas(io.BytesIO(file.getvalue()), sheet))
        for (top, left), (bottom, _) in grid.merged_cell_ranges if can_merge else ():
            for row in cells[top + 1 : bottom + 1]:  # a merged cell holds for all its rows
                row[left : left + 1] = cells[top][left : left + 1]
        return (list(map(_spell, row)) for row in cells)

    def hits(sheet: str) -> tuple[int, bool]:
        """A sheet of notes may name a column too, so ties go to a row of several cells."""
        found = (
            (count_matches(row, wanted), sum(map(bool, row)) > 2) for row in rows(sheet, HEAD_ROWS)
        )
        return max(found, default=(-1, False))

    if options.sheet:
        if (index := Matcher(sheets)(options.sheet)) < 0:
            raise ValueError(f"{name} has no sheet {options.sheet!r}, only {listing(sheets)}.")
        sheets = [sheets[index]]
    if not sheets:
        raise ValueError(f"{name} has no visible sheet. Name one with --sheet.")
    sheet = sheets[0] if len(sheets) == 1 else max(sheets, key=hits)
    if len(sheets) > 1:
        options.remark(f"Reading sheet {sheet!r}, one of {len(sheets)}. --sheet chooses another.")
    return find_table(name, rows(sheet), options, wanted, from_workbook=True)


def _put_formulas(cells: list[list[Any]], formulas: dict[tuple[int, int], str]) -> None:
    """They were read as empty, so they may lie beyond the last row or column of `cells`."""
    if not formulas:
        return
    height, width = (max(places) + 1 for places in zip(*formulas, strict=True))
    width = max(width, len(cells[0]) if cells else 0)
    cells.extend([] for _ in range(height - len(cells)))
    for row in cells:
        row.extend([""] * (width - len(row)))
    for (i, j), text in formulas.items():
        cells[i][j] = Uncalculated(text)


def _spell(cell: Any) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return StoredNumber(repr(cell).removesuffix(".0"))
    return cell if isinstance(cell, str) else str(cell)
