"""Raw columns as typed ones: finding each column's kind, and reading it as that kind."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from condflow.data.values import BOOLEANS, Matcher, as_moment, count, infer_kind
from condflow.io.options import ReadOptions
from condflow.io.parsing import Convention, Dates, Numerals
from condflow.io.raw import Batch, RawColumn, Source, null_where
from condflow.io.units import DURATION, SCALES, find_unit

SAMPLE = 2_000  # distinct values that decide a column's kind


class Reader:
    """Reads the cells of one file. `spelling` is what it learned, for a later file.

    `fitted` is the `spelling` of the model's training file, and None while reading that file.
    """

    def __init__(
        self, source: Source, options: ReadOptions, fitted: Mapping[str, Any] | None = None
    ) -> None:
        self.source, self.options = source, options
        # A file with another separator comes from elsewhere, and may be spelled differently.
        known = fitted if fitted and fitted["separator"] == source.separator else {}
        flags = "--decimal point or --decimal comma"
        self.marks = Convention(flags, options.remark, options.decimal, known.get("decimal"))
        flags = "--dates day-first or --dates month-first"
        self.orders = Convention(flags, options.remark, options.dates, known.get("dates"))
        self.fitting, find = fitted is None, Matcher(source.columns)
        units = (fitted or {}).get("units", {})
        self.units = {source.columns[find(n)]: unit for n, unit in units.items() if find(n) >= 0}
        self.unreadable: Counter[str] = Counter()  # the cells that were counted as empty

    @property
    def spelling(self) -> dict[str, Any]:
        return {
            "separator": self.source.separator,
            "decimal": self.marks.of_file,
            "dates": self.orders.of_file,
            "missing": list(self.options.missing),
            "units": {name: unit for name, unit in self.units.items() if unit},
        }

    def _unit(self, cells: RawColumn) -> str | None:
        if self.fitting and cells.name not in self.units:
            unit = find_unit(_distinct(cells)) if cells.raw.dtype == pl.String else None
            self.units[cells.name] = unit
            if unit:
                what = "durations in days" if unit == DURATION else f"numbers in {unit!r}"
                self.options.remark(f"Column {cells.name!r} was read as {what}.")
        return self.units.get(cells.name)

    def has_target(self, cells: RawColumn) -> pl.Series:
        """Which cells of a target have a value, before the other columns are parsed."""
        known, lenient = cells.values.is_not_null(), self.options.unreadable_as_missing
        if not (lenient or cells.sentinels) or cells.raw.dtype != pl.String:
            return known
        if kind_of(cells, target=True) != "number" and not self.units.get(cells.name):
            return known
        parsed = Numerals(cells, self._unit(cells))

        def known_by(marks: Convention) -> pl.Series:
            numbers = parsed.read(marks, point_is_usual=self.source.separator != ";")
            valid = numbers.is_finite().fill_null(False) if lenient else known
            return valid & ~numbers.is_in(cells.sentinels).fill_null(False)

        # The decimal mark may need other columns to settle it, so ask only if it matters here.
        either = [known_by(replace(self.marks, stated=m, assumed={})) for m in ("point", "comma")]
        if either[0].equals(either[1]):
            return either[0]
        parsed.observe(self.marks)
        return known_by(self.marks)

    def remark_on_unreadable(self) -> None:
        for name, n in self.unreadable.items():
            self.options.remark(f"Column {name!r}: {count(n, 'unreadable cell')} counted as empty.")
        self.unreadable.clear()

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
            cells = batch[name]
            if kind == "number" and (plain := self._plain_numbers(cells)) is not None:
                columns[name] = plain.alias(name)
                self.units.setdefault(name, None)
            elif kind == "number" and not _native(cells, kind, self._unit(cells)):
                spelled[name] = Numerals(cells, self._unit(cells))
                spelled[name].observe(self.marks)
            elif kind == "date" and not _native(cells, kind):
                spelled[name] = Dates(cells)
                spelled[name].observe(self.orders)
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
            if kind != "category" and (unread := _unreadable(cells, series)).any():
                if not self.options.unreadable_as_missing:
                    _refuse(cells, unread, kind, (hints or {}).get(name, ""), self.units.get(name))
                self.unreadable[name] += int(unread.sum())
                series = null_where(series, unread)
            columns[name] = _without_sentinels(cells, series).alias(name)
        return columns

    def _plain_numbers(self, cells: RawColumn) -> pl.Series | None:
        """The fast path, for numbers that are unambiguous and tell nothing new about the mark."""
        if cells.raw.dtype != pl.String or cells.missing or self.units.get(cells.name):
            return None
        text = cells.raw.alias("")
        numbers = text.cast(pl.Float64, strict=False)
        if not (numbers.is_finite().fill_null(False) | (text == "")).all():
            return None
        settled = self.marks.shown.get(cells.name) == {"point"}
        return numbers if settled or not text.str.contains(".", literal=True).any() else None


def _native(cells: RawColumn, kind: str, unit: str | None = None) -> bool:
    """Whether the file stores the column as this kind and unit, so that it needs no parsing."""
    dtype = cells.raw.dtype
    same_unit = unit not in SCALES if dtype.is_numeric() else unit in (None, DURATION)
    return _native_kind(dtype) == kind and same_unit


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
    raw = null_where(raw, cells.text.is_null()) if cells.missing else raw
    return raw.cast(pl.Float64).fill_nan(None) if raw.dtype.is_numeric() else raw


def _without_sentinels(cells: RawColumn, series: pl.Series) -> pl.Series:
    """Null for the numbers and dates of --missing, however the file spells them."""
    if cells.sentinels and series.dtype.is_float():
        return null_where(series, series.is_in(cells.sentinels))
    moments = [m.replace(tzinfo=None) for m in map(as_moment, cells.missing) if m]
    if moments and series.dtype in (pl.Date, pl.Datetime):
        local = series.dt.replace_time_zone(None) if series.dtype == pl.Datetime else series
        return null_where(series, local.cast(pl.Datetime("us")).is_in(moments))
    return series


def _unreadable(cells: RawColumn, series: pl.Series) -> pl.Series:
    unread = series.is_null()
    if series.dtype.is_float():
        unread = unread | series.is_infinite().fill_null(False)
    return unread & cells.values.is_not_null() if unread.any() else unread


def _refuse(cells: RawColumn, unread: pl.Series, kind: str, hint: str, unit: str | None) -> None:
    what = {"number": "a finite number", "date": "a date", "boolean": "true or false"}[kind]
    if unit:
        what = (
            "a duration such as 1h 25m" if unit == DURATION else f"a number with the unit {unit!r}"
        )
    texts = cells.text.filter(unread)
    if kind == "date" and texts.str.contains(r"^\d{5}(\.\d+)?$").all():
        cells.refuse(unread, "is not a date. In the spreadsheet, format the column as dates.")
    if len(texts) == 1:
        ways = f"{hint}count it as empty with --missing, or leave it out with --skip-rows {{row}}"
        cells.refuse(unread, f"is not {what}. Correct it, {ways}.")
    flag = "--missing" if texts.n_unique() == 1 else "--unreadable-as-missing"
    cells.refuse(
        unread,
        f"is not {what}. Rows {cells.rows[0]} to {cells.rows[-1]} have {len(texts):,} such cells, "
        f"in {count(texts.n_unique(), 'spelling')}. Correct them, {hint}or count them all as "
        f"empty with {flag}.",
    )


def _distinct(cells: RawColumn) -> pl.Series:
    distinct = cells.values.drop_nulls().unique(maintain_order=True)
    return distinct.gather_every(1 + len(distinct) // SAMPLE)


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
    if (distinct := _distinct(cells)).is_empty():
        return "number"
    is_logical = distinct.is_in([word for word in BOOLEANS if word.isalpha()]).all()
    if is_logical and (target or distinct.is_in(["true", "false"]).any()):
        return "boolean"
    stored = cells.stored and [False] * len(distinct)
    sample = RawColumn(cells.name, cells.rows, distinct, stored=stored)

    def spelled_as(kind: str) -> list[str]:
        if kind == "date":
            return distinct.filter(Dates(sample).readable).to_list()
        unit = find_unit(distinct)
        parsed = Numerals(sample, unit)
        # Without their unit, 12A and 14A are whole numbers, which need the larger majority.
        texts = parsed.text.fill_null(distinct) if unit else distinct
        return texts.filter(parsed.readable).to_list()

    return infer_kind(distinct.to_list(), spelled_as)
