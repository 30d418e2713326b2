"""Batches of cells as typed columns: finding each column's kind, and reading it as that kind."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from condflow.cli.options import Reading
from condflow.cli.sources import Batch, Source
from condflow.cli.spelling import Cells, Convention, Dates, Numerals
from condflow.cli.terminal import count, note
from condflow.data.values import BOOLEANS, are_codes, plainly_numbers

SAMPLE = 2_000  # distinct values that decide a column's kind
IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key|no|nr|num|number|code|index|idx)\.?|(id|key)[\W_].*|#"
    r"|row_?names?|unnamed: \d+|column \d+|__index_level_\d+__)|.*(ID|[a-z]Id|[a-z]No)"
)
TIMELINE = re.compile(r".*(year|quarter|month|week|day|date|hour|minute|time|period).*|age|t", re.I)
SERIAL_DATES = 36_526, 49_310  # 2000 to 2035, as a spreadsheet counts days


class Reader:
    """Reads the cells of one file. `spelling` is what it learned, for a later file."""

    def __init__(
        self, source: Source, reading: Reading, fitted: Mapping[str, str | None] | None = None
    ) -> None:
        self.source, self.reading = source, reading
        # A file with another separator comes from elsewhere, and may have other habits.
        known = fitted if fitted and fitted["separator"] == source.separator else {}
        self.marks = Convention(
            "--decimal point or --decimal comma", reading.decimal, known.get("decimal")
        )
        self.orders = Convention(
            "--dates day-first or --dates month-first", reading.dates, known.get("dates")
        )

    @property
    def spelling(self) -> dict[str, str | None]:
        decimal, dates = self.marks.of_file, self.orders.of_file
        return {"separator": self.source.separator, "decimal": decimal, "dates": dates}

    def prepare(self, batch: Batch) -> Batch:
        missing = frozenset(text.strip() for text in self.reading.missing or ())
        return {name: replace(cells, missing=missing) for name, cells in batch.items()}

    def look_ahead(self, batches: Iterator[Batch], kinds: Mapping[str, str]) -> None:
        """Lets a doubt be settled by later rows, which `batches` reads if one arises."""
        steps = (self._observe(self.prepare(batch), kinds) for batch in batches)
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
            elif kind == "number" and not _native(batch[name], kind):
                spelled[name] = Numerals(batch[name])
                spelled[name].observe(self.marks)
            elif kind == "date" and not _native(batch[name], kind):
                spelled[name] = Dates(batch[name])
                spelled[name].observe(self.orders)
        return columns, spelled

    def read(
        self,
        batch: Batch,
        kinds: Mapping[str, str],
        zones: Mapping[str, str | None] | None = None,
        hints: Mapping[str, str] | None = None,
    ) -> dict[str, pl.Series]:
        """All columns show how they are spelled before any doubt is settled."""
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

    def _plain_numbers(self, cells: Cells) -> pl.Series | None:
        """The quick way, for text that can neither raise a doubt nor settle one."""
        if cells.raw.dtype != pl.String or cells.missing:
            return None
        text = cells.raw.alias("")
        numbers = text.cast(pl.Float64, strict=False)
        if not (numbers.is_finite().fill_null(False) | (text == "")).all():
            return None
        settled = self.marks.shown.get(cells.name) == {"point"}
        return numbers if settled or not text.str.contains(".", literal=True).any() else None


def _native(cells: Cells, kind: str) -> bool:
    """Whether the file's own type already says it."""
    return _native_kind(cells.raw.dtype) == kind and not cells.missing


def _native_kind(dtype: pl.DataType) -> str | None:
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return "number"
    if dtype.is_temporal():
        return "date"
    return "boolean" if dtype == pl.Boolean else None


def _converted(cells: Cells, kind: str) -> pl.Series:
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


def _check(cells: Cells, series: pl.Series, kind: str, hint: str) -> None:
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


def kind_of(cells: Cells) -> str:
    """What most of a column's distinct values are. Reading then refuses the others."""
    if (dtype := cells.raw.dtype) != pl.String:
        return _native_kind(dtype) or "category"
    numbers = cells.text.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.text.null_count() and ((numbers % 1).fill_nan(0) > 0).any():
        return "number"
    distinct = cells.values.drop_nulls().unique(maintain_order=True)
    distinct = distinct.gather_every(1 + len(distinct) // SAMPLE)
    if distinct.is_in([word for word in BOOLEANS if word.isalpha()]).all() and len(distinct):
        return "boolean"
    if are_codes(distinct.to_list()):
        return "category"
    sample = Cells(cells.name, cells.rows, distinct)
    for kind, form in (("number", Numerals), ("date", Dates)):
        readable = form(sample).readable
        if plainly_numbers(distinct.filter(readable).to_list(), int((~readable).sum())):
            return kind
    return "category" if len(distinct) else "number"


def why_useless(cells: Cells) -> str | None:
    """Why a column can tell nothing about a new row, if that is so."""
    text = cells.text.drop_nulls()
    distinct = text.n_unique()
    if distinct < 2 and cells.values.is_null().all():
        return "it is empty"
    if distinct < 2 and not cells.text.has_nulls():
        return "it never varies"
    if len(text) < 10 or distinct < 0.95 * len(text):
        return None
    kind, whole = kind_of(cells), text.str.replace(r"\.0+$", "").cast(pl.Int128, strict=False)
    if kind == "number" and whole.null_count() < 0.5 * len(whole):
        counts_rows = (whole.diff() == 1).sum() > 0.8 * len(whole)
        if IDENTIFIER.fullmatch(cells.name) or (counts_rows and not TIMELINE.fullmatch(cells.name)):
            kind = "category"
    return "it only identifies a row" if kind == "category" else None


def remark_on_numbers(series: pl.Series) -> None:
    """Numbers that may be something else. They are read as numbers all the same."""
    known = series.alias("").drop_nulls()
    if known.n_unique() < 10 or (known != known.round()).any():
        return
    if known.is_between(*SERIAL_DATES).all():
        note(
            f"Column {series.name!r} was read as numbers. If they are dates, format them as dates."
        )
    elif re.fullmatch(r"(?i:.*[\W_](id|code)|zip.*|post.*code)|.*[a-z]I[Dd]", series.name):
        note(f"Column {series.name!r} was read as numbers. If they are labels, use --categorical.")


def merge_cases(categories: pl.Series) -> pl.Series:
    """Give categories that differ only in letter case their most frequent spelling."""
    name = categories.name
    text = categories.alias("text").cast(pl.String)
    usual = (
        text.drop_nulls()
        .value_counts()
        .sort("count", "text", descending=[True, False])
        .with_columns(usual=pl.col("text").first().over(pl.col("text").str.to_lowercase()))
        .filter(pl.col("text") != pl.col("usual"))
    )
    if usual.is_empty():
        return categories
    rare, _, common = usual.row(0)
    note(
        f"Column {name!r}: {count(len(usual), 'spelling')} merged, such as {rare!r} with "
        f"{common!r}. --categorical keeps them apart."
    )
    return text.replace(usual["text"], usual["usual"]).cast(pl.Categorical).alias(name)
