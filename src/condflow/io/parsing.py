"""Parses text as numbers and dates, in the ways that people write them.

A spelling that stays ambiguous, such as 1,234 or 01/02/2024, is an error and never a guess.
"""

import calendar
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

from condflow.io.raw import RawColumn, null_where
from condflow.io.units import CLOCK_TIME, DURATION, SCALES, SPELLED_DURATION, as_days, split_unit

LOOKALIKES = {chr(0xFF10 + digit): str(digit) for digit in range(10)} | {
    "\N{FULLWIDTH FULL STOP}": ".",
    "\N{FULLWIDTH COMMA}": ",",
    "\N{FULLWIDTH HYPHEN-MINUS}": "-",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
SYMBOL = r"[%\p{Sc}]"
# A workbook gives a duration of 36 hours that is formatted as h:mm as noon on 1 January 1900.
DAYS_AS_DATE = r"^1900-01-(\d\d)(?: (.+))?$"

# Every spelling of a number that has this decimal mark. Indian grouping is 12,34,567.
NUMBERS = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}((({group})\d{{3}})+|(,\d\d)+,\d{{3}}))({point}\d*)?"
    rf"|{point}\d+)([eE][-+]?\d+)?$"
    for mark, point, group in [("point", r"\.", r"[,' ]"), ("comma", ",", r"[.' ]")]
}

MONTHS = {name.lower(): str(number) for number, name in enumerate(calendar.month_abbr) if name}
CLOCK = (
    r"(?:,?[ t](?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?<offset>z|utc|[-+]\d\d:?\d\d)?)?$"
)
NAME = rf"(?<month>{'|'.join(MONTHS)})[a-z]*\.?"
CENTURY_PIVOT = "69"  # as in POSIX, two-digit years from here on are in the 1900s
YEAR = r"(?<year>\d{4}|\d\d)"
NUMERIC_DATE = rf"^(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.]{YEAR}"  # or with the month first
DATES = [
    r"^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    NUMERIC_DATE,
    rf"^(?<day>\d\d?)(?:st|nd|rd|th|\.)?[- ]?{NAME},?[- ]?{YEAR}",
    rf"^{NAME} (?<day>\d\d?)(?:st|nd|rd|th)?,? {YEAR}",
]


@dataclass
class Convention:
    """A choice that one cell may leave open, such as what 1,234 or 01/02/2024 means.

    It is settled by the option, else the column's other cells, else the file's other columns,
    else the file that the model was fitted on.
    """

    flags: str  # the options that state it, for messages
    remark: Callable[[str], None]
    stated: str | None = None
    remembered: str | None = None
    # By column: the choices that unambiguous cells prove, and the one used for ambiguous cells.
    shown: dict[str, set[str]] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)
    # Each `next` reads one more batch of the file, and passes its cells to `observe`.
    ahead: Iterator[object] = field(default_factory=lambda: iter(()))

    def observe(self, cells: RawColumn, proofs: dict[str, pl.Series]) -> None:
        for choice, where in proofs.items():
            if where.any():
                self.shown.setdefault(cells.name, set()).add(choice)
                if (self.stated or self.assumed.get(cells.name, choice)) != choice:
                    cells.refuse(where, f"is spelled unlike the rest. Check {self.flags}.")

    @property
    def of_file(self) -> str | None:
        return self.stated or _only(set().union(*self.shown.values(), self.assumed.values()))

    def settle(self, cells: RawColumn, ambiguous: pl.Series, usual: str | None) -> str:
        while not self.stated and cells.name not in self.shown and next(self.ahead, None):
            pass
        own = self.shown.get(cells.name)
        choice = self.stated or (_only(own) if own else self.of_file)
        if not choice and not self.shown:
            choice = self.remembered or usual
            if choice != usual:
                self.remark(
                    f"Column {cells.name!r} could be read in two ways. As in fitting: {choice}."
                )
        if not choice:
            cells.refuse(ambiguous, f"can be read in two ways. Say which, with {self.flags}.")
        self.assumed[cells.name] = choice
        return choice


def _only(choices: set[str]) -> str | None:
    return min(choices) if len(choices) == 1 else None


class Numerals:
    """A column's cells as numbers: which ones can be read, and by which decimal mark.

    `unit` is the one that `find_unit` gave for the column in fitting.
    """

    def __init__(self, cells: RawColumn, unit: str | None = None) -> None:
        self.cells, text = cells, cells.values
        self.symbols = None
        self.days = pl.Series(dtype=pl.Float64).clear(len(text))  # of the cells that are durations
        if text.str.contains(r"[^-0-9.,e+]|.-$").any():
            text = text.str.replace_many(LOOKALIKES)
            if unit in (None, DURATION):
                self.days = _durations(text, unit == DURATION, cells.stored is not None)
            self.symbols = text.str.extract(f"({SYMBOL})")
            text = text.str.replace(f" ?{SYMBOL} ?", "")
            text = text.str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")
        self.text = text = _without_unit(text, unit) if unit else text
        self.point = text.str.contains(NUMBERS["point"])
        self.comma = text.str.contains(NUMBERS["comma"])
        self.readable = (self.point | self.comma).fill_null(False) | self.days.is_not_null()
        self.written = ~pl.Series(cells.stored or [False] * len(text), dtype=pl.Boolean)

    def observe(self, marks: Convention) -> None:
        point, comma = self.point & self.written, self.comma & self.written
        marks.observe(self.cells, {"point": point & ~comma, "comma": comma & ~point})

    def read(self, marks: Convention, point_is_usual: bool) -> pl.Series:
        """Null where a cell is no number. Percentages are shares, and durations are in days."""
        text, comma = self.text, self.comma & ~self.point
        ambiguous = self.point & self.comma & self.written & text.str.contains(r"^[^.,]*[.,]\d+$")
        if ambiguous.any():
            # Beside whole numbers such as 12, the zeros of 12.500 suggest a thousands separator.
            padded = text.str.ends_with("0") & ambiguous
            plain = not text.str.contains(",").any() and not (
                padded.any() and text.str.contains(r"^\d{2,3}$").any()
            )
            usual = "point" if point_is_usual and plain else None
            if marks.settle(self.cells, ambiguous, usual) == "comma":
                comma = comma | ambiguous
        digits = text.str.replace_all("[,' ]", "")
        if comma.any():
            swapped = text.str.replace_all("[.' ]", "").str.replace(",", ".")
            digits = swapped.zip_with(comma.fill_null(False), digits)
        numbers = null_where(digits.cast(pl.Float64, strict=False), ~self.readable)
        numbers = numbers.fill_null(self.days)
        return numbers if self.symbols is None else self._in_units(numbers, self.symbols)

    def _in_units(self, numbers: pl.Series, symbols: pl.Series) -> pl.Series:
        if (unit := symbols.drop_nulls().first()) is None:
            return numbers
        other = symbols != unit
        if unit == "%":
            other = symbols.ne_missing(unit) & (numbers != 0) & self.written
        if other.any():
            self.cells.refuse(other, f"stands among values in {unit!r}. Give all the same unit.")
        if unit != "%":
            return numbers
        return (numbers / 100).zip_with(symbols.is_not_null(), numbers)


def _durations(text: pl.Series, spelled: bool, from_workbook: bool) -> pl.Series:
    if from_workbook:
        text = text.str.replace(DAYS_AS_DATE, "$1 days $2").str.replace("days $", "days 0:00")
    days = as_days(text, CLOCK_TIME)
    return days.fill_null(as_days(text, SPELLED_DURATION)) if spelled else days


def _without_unit(text: pl.Series, unit: str) -> pl.Series:
    """The number of each cell that has this unit, and null for the others. Zero needs no unit."""
    number, units = split_unit(text)
    has_unit = (units == unit).fill_null(False)
    if unit not in SCALES and units.is_null().all():  # a later file may leave it off altogether
        return text
    return number.zip_with(has_unit, null_where(text, ~text.str.contains(r"^0([.,]0+)?$")))


class Dates:
    """A column's cells as dates, with or without a time."""

    def __init__(self, cells: RawColumn) -> None:
        self.cells, text = cells, cells.values
        found = [text.str.extract_groups(pattern + CLOCK).struct.unnest() for pattern in DATES]
        self.parts = {
            name: pl.select(pl.coalesce(pl.lit(form[name]) for form in found)).to_series().alias("")
            for name in found[0].columns
        }
        self.parts["month"] = self.parts["month"].replace(MONTHS)
        day, month = (self.parts[name].cast(pl.Int32) for name in ("day", "month"))
        self.numeric = found[DATES.index(NUMERIC_DATE)]["day"].is_not_null().alias("")
        self.day_first = self.numeric & (day > 12)
        self.month_first = self.numeric & (month > 12)
        self.ambiguous = self.numeric & (day <= 12) & (month <= 12) & (day != month)
        self.readable = day.is_not_null() & ~(self.day_first & self.month_first)

    def observe(self, orders: Convention) -> None:
        proofs = {"day-first": self.day_first, "month-first": self.month_first}
        orders.observe(self.cells, {key: where & self.readable for key, where in proofs.items()})

    def read(self, orders: Convention, zone: str | None) -> pl.Series:
        """Null where a cell is no date. Offsets count if there is a `zone` to convert to."""
        if not orders.stated:
            self._refuse_years_first()
        swap = self.month_first
        if self.ambiguous.any():
            dotted = self.cells.values.filter(self.ambiguous).str.contains(r"^\d+\.").all()
            usual = "day-first" if dotted else None
            if orders.settle(self.cells, self.ambiguous, usual) != "day-first":
                swap = swap | self.ambiguous
        year, month, day = pl.col("year"), pl.col("month"), pl.col("day")
        hour = pl.col("hour").cast(pl.Int32).fill_null(0)
        century = pl.when(year < CENTURY_PIVOT).then(pl.lit("20")).otherwise(pl.lit("19"))
        stamp = pl.format(
            "{}-{}-{} {}:{}:{}",
            pl.when(year.str.len_chars() == 2).then(century + year).otherwise(year),
            pl.when(swap).then(day).otherwise(month),
            pl.when(swap).then(month).otherwise(day),
            pl.when(pl.col("half").is_null())
            .then(hour)
            .otherwise(hour % 12 + 12 * (pl.col("half") == "pm")),
            pl.col("minute").fill_null("00"),
            pl.col("second").fill_null("00"),
        )
        offset = self.parts["offset"].str.replace("z|utc", "+0000").str.replace(":", "")
        form = "%Y-%m-%d %H:%M:%S%.f"
        in_utc = offset.drop_nulls().str.ends_with("0000").all()
        if offset.is_not_null().equals(self.readable) and self.readable.any() and (zone or in_utc):
            stamp, form = stamp + offset, form + "%z"
        moments = stamp.str.to_datetime(form, time_unit="us", strict=False)
        return pl.DataFrame(self.parts).select(moments).to_series()

    def _refuse_years_first(self) -> None:
        """Refuse dates such as 24-01-31, if their last number varies far more than their first."""
        short = self.day_first & (self.parts["year"].str.len_chars() == 2)
        first, last = (self.parts[name].filter(short).cast(pl.Int32) for name in ("day", "year"))
        if last.n_unique() > max(9, 2 * first.n_unique()) and (last <= 31).all():
            why = "may start with its year. Write years in full, or give --dates day-first."
            self.cells.refuse(short, why)
