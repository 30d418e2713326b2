"""Raw columns as typed ones: finding each column's kind, and reading it as that kind."""

from collections.abc import Iterator, Mapping

import polars as pl

from condflow.data.values import BOOLEANS, infer_kind
from condflow.io.options import ReadOptions
from condflow.io.parsing import Convention, Dates, Numerals
from condflow.io.raw import Batch, RawColumn, Source

SAMPLE = 2_000  # distinct values that decide a column's kind
PARSERS: dict[str, type[Numerals | Dates]] = {"number": Numerals, "date": Dates}


class Reader:
    """Reads the cells of one file. `spelling` is what it learned, for a later file."""

    def __init__(
        self, source: Source, options: ReadOptions, fitted: Mapping[str, str | None] | None = None
    ) -> None:
        self.source, self.options = source, options
        # A file with another separator comes from elsewhere, and may be spelled differently.
        known = fitted if fitted and fitted["separator"] == source.separator else {}
        flags = "--decimal point or --decimal comma"
        self.marks = Convention(flags, options.remark, options.decimal, known.get("decimal"))
        flags = "--dates day-first or --dates month-first"
        self.orders = Convention(flags, options.remark, options.dates, known.get("dates"))

    @property
    def spelling(self) -> dict[str, str | None]:
        decimal, dates = self.marks.of_file, self.orders.of_file
        return {"separator": self.source.separator, "decimal": decimal, "dates": dates}

    def look_ahead(self, batches: Iterator[Batch], kinds: Mapping[str, str]) -> None:
        """Let later rows settle an ambiguous spelling. `batches` is read only if there is one."""
        steps = (self._observe(batch, kinds) for batch in batches)
        self.marks.ahead = self.orders.ahead = steps

    def _observe(
        self, batch: Batch, kinds: Mapping[str, str]
    ) -> tuple[dict[str, pl.Series], dict[str, Numerals | Dates]]:
        """The columns of plain numbers, and those whose spelling matters."""
        spelled: dict[str, Numerals | Dates] = {}
        columns = {}
        for name, kind in kinds.items():
            if kind == "number" and (plain := self._plain_numbers(batch[name])) is not None:
                columns[name] = plain.alias(name)
            elif kind in PARSERS and not _native(batch[name], kind):
                spelled[name] = PARSERS[kind](batch[name])
                spelled[name].observe(self.marks if kind == "number" else self.orders)
        return columns, spelled

    def read(
        self,
        batch: Batch,
        kinds: Mapping[str, str],
        zones: Mapping[str, str | None] | None = None,
        hints: Mapping[str, str] | None = None,
    ) -> dict[str, pl.Series]:
        """Parse the columns of `kinds`. All are scanned first, as one may disambiguate another."""
        columns, spelled = self._observe(batch, kinds)
        for name, kind in kinds.items():
            if name in columns:
                continue
            cells, parsed = batch[name], spelled.get(name)
            if isinstance(parsed, Numerals):
                series = parsed.read(self.marks, point_is_usual=self.source.separator != ";")
            elif isinstance(parsed, Dates):
                series = parsed.read(self.orders, (zones or {}).get(name))
            else:
                series = _converted(cells, kind)
            _check(cells, series, kind, (hints or {}).get(name, ""))
            columns[name] = series.alias(name)
        return columns

    def _plain_numbers(self, cells: RawColumn) -> pl.Series | None:
        """The fast path, for numbers that are unambiguous and tell nothing new about the mark."""
        if cells.raw.dtype != pl.String or cells.missing:
            return None
        text = cells.raw.alias("")
        numbers = text.cast(pl.Float64, strict=False)
        if not (numbers.is_finite().fill_null(False) | (text == "")).all():
            return None
        settled = self.marks.shown.get(cells.name) == {"point"}
        return numbers if settled or not text.str.contains(".", literal=True).any() else None


def _native(cells: RawColumn, kind: str) -> bool:
    """Whether the file stores the column as this kind, so that it needs no parsing."""
    return _native_kind(cells.raw.dtype) == kind and not cells.missing


def _native_kind(dtype: pl.DataType) -> str | None:
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return "number"
    if dtype.is_temporal():
        return "date"
    return "boolean" if dtype == pl.Boolean else None


def _converted(cells: RawColumn, kind: str) -> pl.Series:
    raw = cells.raw.alias("")
    if kind == "category":
        text = cells.text
        text = text.str.replace(r"\.0$", "") if raw.dtype.is_float() else text
        errors = cells.values.is_null() & text.str.starts_with("#")
        return text.set(errors.fill_null(False), None).cast(pl.Categorical)
    if kind == "boolean" and not _native(cells, kind):
        words = cells.values.str.replace(r"\.0*$", "")
        return words.replace_strict(BOOLEANS, default=None).cast(pl.Boolean)
    return raw.cast(pl.Float64).fill_nan(None) if raw.dtype.is_numeric() else raw


def _check(cells: RawColumn, series: pl.Series, kind: str, hint: str) -> None:
    unread = series.is_null()
    if series.dtype.is_float():
        unread = unread | series.is_infinite().fill_null(False)
    if kind == "category" or not unread.any():
        return
    unread = unread & cells.values.is_not_null()
    if unread.any():
        what = {"number": "a finite number", "date": "a date", "boolean": "true or false"}[kind]
        if kind == "date" and cells.values.filter(unread).str.contains(r"^\d{5}(\.\d+)?$").all():
            cells.refuse(unread, "is not a date. In the spreadsheet, format the column as dates.")
        ways = f"{hint}count it as empty with --missing, or leave it out with --skip-rows {{row}}"
        cells.refuse(unread, f"is not {what}. Correct it, {ways}.")


def kind_of(cells: RawColumn, target: bool = False) -> str:
    """The kind that the file stores, or else the one that `infer_kind` finds in the text.

    True and false are how a text file stores booleans. A target cannot be a category, so there
    yes and no are booleans too.
    """
    if (dtype := cells.raw.dtype) != pl.String:
        return _native_kind(dtype) or "category"
    numbers = cells.text.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.text.null_count() and ((numbers % 1).fill_nan(0) > 0).any():
        return "number"
    distinct = cells.values.drop_nulls().unique(maintain_order=True)
    distinct = distinct.gather_every(1 + len(distinct) // SAMPLE)
    if distinct.is_empty():
        return "number"
    is_logical = distinct.is_in([word for word in BOOLEANS if word.isalpha()]).all()
    if is_logical and (target or distinct.is_in(["true", "false"]).any()):
        return "boolean"
    sample = RawColumn(cells.name, cells.rows, distinct)
    return infer_kind(
        distinct.to_list(), lambda kind: distinct.filter(PARSERS[kind](sample).readable).to_list()
    )
