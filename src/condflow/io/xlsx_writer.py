"""Writes frames as an xlsx sheet. A value that Excel's types would change is written as text."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
DIGITS = 15  # the most that Excel keeps of a number
FLOAT_DIGITS = 17  # the most that a program prints of a float
FIRST_DAY = date(1900, 3, 1)  # Excel has no year before 1900, and takes that for a leap year
LAST_DAY = date(9999, 12, 31)
FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}
# Text that a workbook can store as a number unchanged. Not 1.234, which may mean 1234.
PLAIN_NUMBER = r"^-?((0|[1-9]\d{0,14})(\.(\d{1,2}|\d{4,17}))?|0\.\d{3})$"


def check_sheet(n_rows: int, n_columns: int) -> None:
    if n_rows >= SHEET_ROWS or n_columns > SHEET_COLUMNS:
        raise ValueError(
            f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, and the results do "
            "not fit. Write .csv or .parquet."
        )


def write_xlsx(frames: Iterable[pl.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": path.parent, "nan_inf_to_errors": True}
    with Workbook(path, options) as book:
        sheet, number = book.add_worksheet(), 0
        formats = {kind: book.add_format({"num_format": form}) for kind, form in FORMATS.items()}
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        for frame in frames:
            check_sheet(max(number - 1, 0) + frame.height, frame.width)
            header = [] if number else [frame.columns]
            for row in (*header, *zip(*map(_cells, frame), strict=True)):
                for j, value in enumerate(row):
                    if sheet.write(number, j, value, formats.get(type(value))):  # it was cut short
                        raise ValueError(
                            f"Column {frame.columns[j][:60]!r}, row {number + 1} of the results: "
                            f"a cell holds {CELL_CHARACTERS:,} characters, and this text has more. "
                            "Write .csv or .parquet, or do not keep the column."
                        )
                number += 1


def _cells(series: pl.Series) -> list[Any]:
    dtype, name, series = series.dtype, series.name, series.alias("")
    if dtype.is_nested() or dtype == pl.Binary:
        raise ValueError(f"Column {name!r} holds {dtype} values, which only .parquet can keep.")
    if dtype == pl.String:
        digits = series.str.replace(r"^[-0.]+", "").str.count_matches(r"\d")
        is_plain = (series.str.contains(PLAIN_NUMBER) & (digits <= FLOAT_DIGITS)).all()
        return (series.cast(pl.Float64) if is_plain else series).to_list()
    if dtype == pl.Float32:  # by way of text, 0.1 does not become 0.10000000149
        return series.cast(pl.String).cast(pl.Float64).to_list()
    if dtype.is_integer() or dtype.is_decimal():
        return [str(value) if _is_long(value) else value for value in series.to_list()]
    if dtype == pl.Duration:  # Excel shows a negative one as ####
        return [str(v) if v and v < timedelta(0) else v for v in series.to_list()]
    if dtype in (pl.Date, pl.Datetime):
        local = series.dt.replace_time_zone(None) if dtype == pl.Datetime else series
        fits = local.cast(pl.Date).is_between(FIRST_DAY, LAST_DAY).fill_null(True)
        texts = local.dt.to_string().str.replace(r"\.0+$", "")
        moments = local.set(~fits, None)
        return [moment or text for moment, text in zip(moments, texts, strict=True)]
    return series.to_list()


def _is_long(number: int | Decimal | None) -> bool:
    if isinstance(number, Decimal):
        return Decimal(f"{number:.{DIGITS}g}") != number or abs(number) >= 10**DIGITS
    return number is not None and abs(number) >= 10**DIGITS
