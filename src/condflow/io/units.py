"""Units and durations in text: `998 CC`, `1h 25m`, and a row of units under the column names."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from condflow.data.values import NO_VALUE

SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
DURATION = "duration in days"  # the unit of a column such as 1h 25m, 45m, 2h
# A bare number cannot stand in for these: beside 5k, it is not clear whether 8 means 8k.
SCALES = {DURATION, "k", "m", "b", "mn", "bn", "mio", "cr", "crore", "lakh"}
SCALES |= {"thousand", "million", "billion"}

# 6:00 and -36:00:00, and with days as Python and pandas print them: "-1 day, 18:00:00".
CLOCK_TIME = (
    r"^(?:(?<days>-?\d+) days?,? \+?|(?<minus>-))?"
    r"(?<hours>\d+):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:\.\d+)?))?$"
)
AMOUNT = r"\d+(?:\.\d+)?"
SPELLED_DURATION = (  # with p and t, it is also ISO 8601's P1DT2H
    rf"^(?<minus>-)?(?:p?(?<days>{AMOUNT}) ?d(?:ays?)?,? ?)?(?:p?t)?"
    rf"(?:(?<hours>{AMOUNT}) ?h(?:rs?|ours?)?,? ?)?"
    rf"(?:(?<minutes>{AMOUNT}) ?m(?:ins?|inutes?)?,? ?)?"
    rf"(?:(?<seconds>{AMOUNT}) ?s(?:ecs?|econds?)?)?$"
)
QUANTITY = (
    r"^(?<number>[-+]?\p{Sc}?(?:0|0?[.,]\d+|[1-9](?:[\d.,' ]*\d)?)(?:e[-+]?\d+)?) ?"
    r"(?<unit>[\p{L}°/][\p{L}°/·.²³^]*(?: [\p{L}.]+)?[23]?)$"
)
NOT_A_UNIT = r"^(st|nd|rd|th|[ap]\.?m\.?|e\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)$"

PLACEHOLDER = re.compile(r"|-+|[(\[][^\d-].*[)\]]")  # empty, dashes, or anything in brackets
VALUE = re.compile(r"(?!1/[^\W\d]|10\^)\W*\d")  # starts as a number or a date, unlike 1/s
COMMON_UNIT = re.compile(
    r"[$€£¥₹%‰°].{0,8}|.{1,3}[$€£²³]|\w{1,4}/\w{1,4}|[kcmµ]?(m[23]?|g|l|s|wh?|pa|v|hz)"
    r"|h|hrs?|min|sec|(hour|day|week|month|year)s?|lbs?|ft|mph|rpm|ppm|usd|eur|gbp|chf",
    re.I,
)


def as_days(text: pl.Series, pattern: str) -> pl.Series:
    """The durations that are spelled as `CLOCK_TIME` or `SPELLED_DURATION` says; else null."""
    parts = text.str.extract_groups(pattern).struct.unnest()
    seconds = pl.sum_horizontal(pl.col(name).cast(pl.Float64) * n for name, n in SECONDS.items())
    signed = pl.when(pl.col("minus").is_null()).then(seconds).otherwise(-seconds)
    found = pl.any_horizontal(pl.col(*SECONDS).is_not_null())
    return parts.select(pl.when(found).then(signed / SECONDS["days"])).to_series().alias("")


def split_unit(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's number and unit, or null. Plurals are dropped, so 1 year goes with 2 years."""
    number, unit = text.str.extract_groups(QUANTITY).struct.unnest().get_columns()
    return number.alias(""), unit.alias("").str.replace(r"^(\p{L}{2,}?)s?\.?$", "$1")


def find_unit(distinct: pl.Series) -> str | None:
    """The most common unit among a column's distinct values, if it outnumbers bare numbers."""
    units = split_unit(distinct)[1].drop_nulls()
    units = units.filter(~units.str.contains(NOT_A_UNIT))
    unit = units.mode().sort().first()
    n_unit = int((units == unit).sum()) if unit else 0
    durations = distinct.filter(as_days(distinct, SPELLED_DURATION).is_not_null())
    # Without hours or seconds beside it, 3m may be months or metres.
    in_doubt = durations.str.ends_with("m").any() and not durations.str.contains(r"\d ?[hs]").any()
    if len(durations) > n_unit and not in_doubt:
        unit, n_unit = DURATION, len(durations)
    return str(unit) if n_unit > distinct.str.contains(r"^[^\p{L}:]*\d[^\p{L}:]*$").sum() else None


def holds_units(row: list[str], below: Sequence[list[str]], missing: Collection[str]) -> bool:
    """Whether the row under the column names gives their units, judged by the rows `below` it."""
    row = [cell.strip() for cell in row]
    words, labels = set(), set()  # above numbers, and above text
    for j, cell in enumerate(row):
        if PLACEHOLDER.fullmatch(cell):
            continue
        column = [other[j].strip() for other in below if j < len(other) and other[j].strip()]
        if cell.lower() in NO_VALUE or cell in missing:
            labels.add(cell)
        elif VALUE.match(cell) or cell in column:
            return False
        elif 2 * sum(bool(VALUE.match(other)) for other in column) > len(column):
            words.add(cell)
        else:
            labels.add(cell)
    if any(map(COMMON_UNIT.fullmatch, words)):
        return True
    # One unknown word among empty cells may be a typing slip in a row of data.
    marked = any(cell and PLACEHOLDER.fullmatch(cell) for cell in row)
    return not labels and (len(words) != 1 or marked)
