"""Files as batches of cells: text, workbooks and Parquet, told apart by their first bytes."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from itertools import chain, compress, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import python_calamine as calamine

from condflow.cli.options import Reading
from condflow.cli.spelling import Cells
from condflow.cli.terminal import count, note
from condflow.data.values import Matcher, fold, listing

BATCH_CELLS = 400_000
HEAD_ROWS = 100  # the header is looked for among these
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale)\s?:?", re.I)
TOTALS_LEFT_OUT = "Row {} holds totals, and was left out. --keep-totals reads it as data."
UNIT = re.compile(r"|-+|[(\[][^\d-].*[)\]]")
NUMERIC = re.compile(r"[-+]?[\d.,]+")

Row = list[str]
Batch = dict[str, Cells]


class Stored(str):
    """A number that a workbook holds as a number, so that its spelling is beyond doubt."""


@dataclass
class Source:
    """`batches(names)` reads those columns. A blank name became "column 3"."""

    name: str
    columns: list[str]
    batches: Callable[[Sequence[str]], Iterator[Batch]]
    separator: str | None = None
    n_rows: int | None = None  # known for Parquet, which can be read again too
    progress: Callable[[], float | None] = field(default=lambda: None)  # the share that was read


@contextmanager
def open_source(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Source]:
    """The names that are `wanted` help to find the sheet and its header."""
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    try:
        with ExitStack() as stack:
            if path.is_dir() and not piped:
                yield _parquet(name, path)
                return
            file: Any = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            file = file if hasattr(file, "peek") else io.BufferedReader(file)
            on_disk, magic = path.is_file() and not piped, file.peek(4)[:4]
            if magic == b"PAR1":
                yield _parquet(name, path if on_disk else file.read())
            elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                yield _workbook(name, io.BytesIO(file.read()), reading, wanted)
            else:
                stream = gzip.open(file) if magic.startswith(b"\x1f\x8b") else file  # noqa: SIM115
                text = stack.enter_context(io.TextIOWrapper(stream, reading.encoding, newline=""))
                source = _text(name, text, reading, wanted)
                if on_disk:
                    source.progress = lambda: file.tell() / path.stat().st_size
                yield source
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {getattr(error, 'encoding', reading.encoding)} text. Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error, calamine.CalamineError) as error:
        raise ValueError(f"{name} is damaged, or not a table: {error}") from None


def read_again(
    path: Path, reading: Reading, wanted: Sequence[str], names: Sequence[str]
) -> Generator[Batch]:
    """These columns once more, without the messages. A pipe has no second time, and gives none."""

    def batches() -> Generator[Batch]:
        if str(path) != "-" and (path.is_file() or path.is_dir()):
            with open_source(path, reading, wanted) as source:
                yield from source.batches(names)

    with closing(batches()) as loud:
        while True:
            with redirect_stderr(io.StringIO()):
                batch = next(loud, None)
            if batch is None:
                return
            yield batch


def _batch_rows(width: int) -> int:
    """Wide tables get more cells, since each column of a batch has a fixed cost."""
    return max(HEAD_ROWS, BATCH_CELLS // min(width, 200 + width // 10))


def _parquet(name: str, stored: Path | bytes) -> Source:
    from condflow.io.parquet import ParquetFiles

    files, done = ParquetFiles(stored), 0
    if not (n_rows := files.n_rows):
        raise ValueError(f"{name} has no rows.")

    def batches(names: Sequence[str]) -> Iterator[Batch]:
        nonlocal done
        done = 0
        for part in files.batches(names, _batch_rows(len(names))):
            rows = np.arange(done, done := done + len(part)) + 1
            yield {series.name: Cells(series.name, rows, series) for series in part}

    return Source(name, files.columns, batches, n_rows=n_rows, progress=lambda: done / n_rows)


def _text(name: str, lines: Iterator[str], reading: Reading, wanted: Sequence[str]) -> Source:
    head = list(islice(lines, HEAD_ROWS + (reading.header_row or 0)))
    separator = reading.separator or _separator(head)

    def rows() -> Iterator[Row]:
        options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
        reader = csv.reader(chain(head, lines), strict=True, **options)
        try:
            yield from reader
        except csv.Error as error:
            raise ValueError(
                f"{name} has a stray or unclosed quote, in line {reader.line_num} or above: "
                f"{error}."
            ) from None

    source = _table(name, rows(), reading, wanted)
    source.separator = separator
    return source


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


def _workbook(name: str, file: io.BytesIO, reading: Reading, wanted: Sequence[str]) -> Source:
    book = calamine.CalamineWorkbook.from_filelike(file)
    can_merge = not name.lower().endswith(".ods")  # the reader does not list their merged cells
    sheets = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        and (reading.sheet or sheet.visible == calamine.SheetVisibleEnum.Visible)
    ]

    def rows(sheet: str, limit: int | None = None) -> Iterator[Row]:
        grid = book.get_sheet_by_name(sheet, load_merged_cells=can_merge)
        cells = grid.to_python(skip_empty_area=False, nrows=limit)
        for (top, left), (bottom, _) in grid.merged_cell_ranges if can_merge else ():
            for row in cells[top + 1 : bottom + 1]:  # a merged cell holds for all its rows
                row[left : left + 1] = cells[top][left : left + 1]
        return (list(map(_spell, row)) for row in cells)

    def hits(sheet: str) -> tuple[int, bool]:
        """Notes may name a column too, but seldom in a row of several cells."""
        found = ((_hits(row, wanted), sum(map(bool, row)) > 2) for row in rows(sheet, HEAD_ROWS))
        return max(found, default=(-1, False))

    if reading.sheet:
        if (index := Matcher(sheets)(reading.sheet)) < 0:
            raise ValueError(f"{name} has no sheet {reading.sheet!r}, only {listing(sheets)}.")
        sheets = [sheets[index]]
    if not sheets:
        raise ValueError(f"{name} has no visible sheet. Name one with --sheet.")
    sheet = sheets[0] if len(sheets) == 1 else max(sheets, key=hits)
    if len(sheets) > 1:
        note(f"Reading sheet {sheet!r}, one of {len(sheets)}. --sheet chooses another.")
    return _table(name, rows(sheet), reading, wanted, from_workbook=True)


def _spell(cell: Any) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return Stored(repr(cell).removesuffix(".0"))
    return str(cell)


def _hits(row: Row, wanted: Sequence[str]) -> int:
    return len(set(map(fold, row)) & set(map(fold, wanted)))


def _header_index(head: list[Row], wanted: Sequence[str]) -> int:
    """The first row with the most wanted names that is as full as the rows of data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in head]
    full = max(2, max(filled) - 1)  # an index column has no name
    return max(range(len(head)), key=lambda i: (_hits(head[i], wanted), min(filled[i], full)))


def _table(
    name: str,
    rows: Iterator[Row],
    reading: Reading,
    wanted: Sequence[str],
    from_workbook: bool = False,
) -> Source:
    head = list(islice(rows, HEAD_ROWS + (reading.header_row or 0)))
    if not any("".join(row).strip() for row in head):
        raise ValueError(f"{name} is empty.")
    at = reading.header_row - 1 if reading.header_row else _header_index(head, wanted)
    header = [cell.replace("\ufeff", "").strip() for cell in (head[at] if at < len(head) else [])]
    if not _hits(header, wanted) and all(map(NUMERIC.fullmatch, filter(None, header))):
        raise ValueError(
            f"{name} has no column names in row {at + 1}. Add them, or set --header-row."
        )
    if not reading.header_row and any("".join(row).strip() for row in head[:at]):
        note(f"The column names are in row {at + 1}; the text above them was left out.")
    named = max(j for j, cell in enumerate(header) if cell) + 1
    columns = [cell or f"column {j + 1}" for j, cell in enumerate(header[:named])]

    def batches(names: Sequence[str]) -> Iterator[Batch]:
        uses, position = Counter(columns), {column: j for j, column in enumerate(columns)}
        if uses[column := max(names, key=uses.__getitem__)] > 1:
            raise ValueError(f"{name} has {uses[column]} columns named {column!r}.")
        body = _body(name, chain(head[at + 1 :], rows), at + 2, head[at], reading)
        widths = None
        for numbers, chunk in body:
            widths = widths or {len(header), Counter(map(len, chunk)).most_common(1)[0][0]}
            _check_widths(numbers, chunk, widths, named, len(header))
            batch = {}
            for column in names:
                texts = list(map(itemgetter(position[column]), chunk))
                stored = list(map(isinstance, texts, repeat(Stored))) if from_workbook else None
                batch[column] = Cells(column, numbers, pl.Series(texts, dtype=pl.String), stored)
            yield batch

    return Source(name, columns, batches)


def _body(
    name: str, rows: Iterator[Row], number: int, header: Row, reading: Reading
) -> Iterator[tuple[np.ndarray, list[Row]]]:
    """Chunks of the rows of data, with their numbers as a spreadsheet shows them."""
    held: tuple[np.ndarray, list[Row]] | None = None  # one is held back, since it may be the last
    blanks, gap = 0, 0
    while chunk := list(islice(rows, _batch_rows(len(header)))):
        numbers = np.arange(number, number + len(chunk))
        number += len(chunk)
        filled = np.fromiter(map(bool, map(str.strip, map("".join, chunk))), bool, len(chunk))
        kept = filled & ~np.isin(numbers, reading.skipped_rows)
        if len(header) == 1:  # there, an empty line is how a missing value is written
            chunk = [row or [""] for row in chunk]
            kept |= ~filled & (numbers < numbers[filled].max(initial=0))
        if header in chunk:  # files that were joined end to end
            kept &= np.fromiter(map(header.__ne__, chunk), bool, len(chunk))
        if held is None and kept.sum() > 1 and filled[0] and all(map(UNIT.fullmatch, chunk[0])):
            kept[0] = False
            note(f"Row {numbers[0]} holds units, and was left out.")
        if not kept.any():
            gap += len(chunk)
            continue
        if held:
            yield held
        held = numbers[kept], list(compress(chunk, kept))
        inside = numbers <= held[0][-1]
        blanks += gap + int((inside & ~filled & ~kept).sum())
        gap = int((~inside).sum())
    if held is None:
        raise ValueError(f"{name} has column names, but no rows.")
    if blanks:
        note(f"Left out {count(blanks, 'empty row')} between the rows of data.")
    numbers, chunk = held
    if not reading.keep_totals and numbers[-1] > 3 and _ends_in_totals(chunk):
        note(TOTALS_LEFT_OUT.format(numbers[-1]))
        numbers, chunk = numbers[:-1], chunk[:-1]
    if chunk:
        yield numbers, chunk


def _ends_in_totals(rows: list[Row]) -> bool:
    j, label = next((j, cell.strip()) for j, cell in enumerate(rows[-1]) if cell.strip())
    return bool(TOTAL.fullmatch(label)) and not any(label in row[j : j + 1] for row in rows[:-1])


def _check_widths(
    numbers: np.ndarray, rows: list[Row], widths: set[int], named: int, expected: int
) -> None:
    """A row with more or fewer fields may be shifted, so it is never padded or cut."""
    if set(map(len, rows)) == {expected}:
        return
    for number, row in zip(numbers, rows, strict=True):
        spare = len(row) != expected and "".join(row[named:]).strip()
        if len(row) < named or len(row) not in widths or spare:
            raise ValueError(
                f"Row {number} has {count(len(row), 'field')}, but there are {named} column names. "
                f"Check its quotes and --separator, or leave it out with --skip-rows {number}."
            )
