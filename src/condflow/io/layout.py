"""Finds the table among rows of text: its header, and its data without units, totals or gaps."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from operator import itemgetter

import numpy as np
import polars as pl

from condflow.data.values import count, fold
from condflow.io.options import ReadOptions
from condflow.io.raw import Batch, RawColumn, Source, batch_rows
from condflow.io.units import holds_units

HEAD_ROWS = 100  # the header is looked for among these
FIRST_TOTALS_ROW = 4  # totals come after a header and at least two rows
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale)\s?:?", re.I)
TOTALS_LEFT_OUT = "Row {} holds totals, and was left out. --keep-totals reads it as data."
NUMERIC = re.compile(r"[-+]?[\d.,]+")

Row = list[str]


class StoredNumber(str):
    """A number that a workbook holds as a number, so its decimal mark is never ambiguous."""


class Uncalculated(str):
    """The text of a formula that has no saved value."""


def count_matches(row: Row, wanted: Sequence[str]) -> int:
    """How many of the wanted column names are in this row."""
    return len(set(map(fold, row)) & set(map(fold, wanted)))


def _header_index(head: list[Row], wanted: Sequence[str]) -> int:
    """The row with the most wanted names; among equals, the first as full as the rows of data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in head]
    full = max(2, max(filled) - 1)  # an index column has no name
    return max(
        range(len(head)), key=lambda i: (count_matches(head[i], wanted), min(filled[i], full))
    )


def find_table(
    name: str,
    rows: Iterator[Row],
    options: ReadOptions,
    wanted: Sequence[str],
    from_workbook: bool = False,
) -> Source:
    head = list(islice(rows, HEAD_ROWS + (options.header_row or 0)))
    if not any("".join(row).strip() for row in head):
        raise ValueError(f"{name} is empty.")
    at = options.header_row - 1 if options.header_row else _header_index(head, wanted)
    header = [cell.replace("\ufeff", "").strip() for cell in (head[at] if at < len(head) else [])]
    if not count_matches(header, wanted) and all(map(NUMERIC.fullmatch, filter(None, header))):
        raise ValueError(
            f"{name} has no column names in row {at + 1}. Add them, or set --header-row."
        )
    if not options.header_row and any("".join(row).strip() for row in head[:at]):
        options.remark(f"The column names are in row {at + 1}; the text above them was left out.")
    named = max(j for j, cell in enumerate(header) if cell) + 1
    columns = [cell or f"column {j + 1}" for j, cell in enumerate(header[:named])]

    def batches(names: Sequence[str]) -> Iterator[Batch]:
        uses, position = Counter(columns), {column: j for j, column in enumerate(columns)}
        if uses[column := max(names, key=uses.__getitem__)] > 1:
            raise ValueError(f"{name} has {uses[column]} columns named {column!r}.")
        body = _body(name, chain(head[at + 1 :], rows), at + 2, head[at], options)
        widths = None
        for numbers, chunk in body:
            widths = widths or {len(header), Counter(map(len, chunk)).most_common(1)[0][0]}
            _check_widths(numbers, chunk, widths, named, len(header))
            batch = {}
            for column in names:
                texts = list(map(itemgetter(position[column]), chunk))
                stored = _stored_numbers(column, numbers, texts) if from_workbook else None
                raw = pl.Series(texts, dtype=pl.String)
                batch[column] = RawColumn(column, numbers, raw, options.missing, stored)
            yield batch

    return Source(name, columns, batches)


def _stored_numbers(column: str, numbers: np.ndarray, cells: list[str]) -> list[bool]:
    """Which of a workbook's cells are numbers. A formula without a value is an error."""
    types = list(map(type, cells))
    if Uncalculated in types:
        at = types.index(Uncalculated)
        raise ValueError(
            f"Column {column!r}, row {numbers[at]}: the formula {cells[at][:60]!r} has no saved "
            "value. Open the workbook in a spreadsheet program, recalculate it and save it, or "
            f"leave out the column, or the row with --skip-rows {numbers[at]}."
        )
    return [kind is StoredNumber for kind in types]


def _body(
    name: str, rows: Iterator[Row], number: int, header: Row, options: ReadOptions
) -> Iterator[tuple[np.ndarray, list[Row]]]:
    """Chunks of the rows of data, with their numbers as a spreadsheet shows them."""
    held: tuple[np.ndarray, list[Row]] | None = None  # delayed, as it may end in totals
    blanks, gap = 0, 0
    while chunk := list(islice(rows, batch_rows(len(header)))):
        numbers = np.arange(number, number + len(chunk))
        number += len(chunk)
        filled = np.fromiter(map(bool, map(str.strip, map("".join, chunk))), bool, len(chunk))
        kept = filled & ~np.isin(numbers, options.skip_rows)
        if len(header) == 1:  # there, an empty line is how a missing value is written
            chunk = [row or [""] for row in chunk]
            kept |= ~filled & (numbers < numbers[filled].max(initial=0))
        if header in chunk:  # files that were joined end to end
            kept &= np.fromiter(map(header.__ne__, chunk), bool, len(chunk))
        if held is None and kept.sum() > 1:
            first, *below = np.flatnonzero(kept)[:HEAD_ROWS]
            sample = [chunk[i] for i in below]
            if filled[first] and holds_units(chunk[first], sample, options.missing):
                kept[first] = False
                options.remark(f"Row {numbers[first]} holds units, and was left out.")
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
        options.remark(f"Left out {count(blanks, 'empty row')} between the rows of data.")
    numbers, chunk = held
    if not options.keep_totals and numbers[-1] >= FIRST_TOTALS_ROW and _ends_in_totals(chunk):
        options.remark(TOTALS_LEFT_OUT.format(numbers[-1]))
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
