"""What a single cell means: as a number, a boolean, a date or a category's label."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from itertools import takewhile
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np

from condflow.data.columns import DAY, Coded, ColumnValues, days_of, zone_named

MIN_CODE_WIDTH = 3  # 01 to 12 are numbers
WHOLE_NUMBERS_PER_WORD = 9
EPOCH = datetime(1970, 1, 1)
BOOLEANS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
NO_VALUE = frozenset(
    ["na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "-", "--", "?", "."]
) | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "\N{EM DASH}"}

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)
ANY_NUMBER = re.compile(
    NUMBER.pattern + r"|[-+(\u2212]?[$€£¥]?\s?-?\d+([.,'\s]\d{3})*([.,]\d+)?\s?[%$€£¥)]?", re.I
)
PLAIN_DATE = re.compile(r"(\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?", re.ASCII)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
ANY_DATE = re.compile(
    r"(\d\d?([-/.])\d\d?\2\d{4}|\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d\d)([ T].*)?"
)


def is_missing(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return value.strip() in ("", "nan")  # the latter is how NumPy puts NaN among strings
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def as_number(value: Any) -> float | None:
    """None if the value is no number. Durations and times of day count in days."""
    if isinstance(value, str):
        return float(value) if NUMBER.fullmatch(value.strip()) else None
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value.replace(tzinfo=None)) - EPOCH
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value) / DAY)
    return float(value) if isinstance(value, Real | Decimal | np.bool_) else None


def as_boolean(value: Any) -> float | None:
    return BOOLEANS.get(fold(label(value)))


def as_moment(value: Any) -> datetime | None:
    if isinstance(value, str):
        try:
            return datetime.fromisoformat(value.strip()) if ISO_DATE.search(value) else None
        except ValueError:
            return None
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def as_days(value: Any, zone: str | None) -> float | None:
    """Days since 1970 by the clock of `zone`, or else by the value's own clock."""
    if (moment := as_moment(value)) is None:
        return None
    if zone and moment.tzinfo:
        moment = moment.astimezone(zone_named(zone))
    return (moment.replace(tzinfo=None) - EPOCH) / timedelta(days=1)


def parse_plain_dates(cells: Coded) -> ColumnValues:
    """ISO dates with no offset, all at once: a column of them may hold a million different ones."""
    texts = (
        value if type(value) is str else "" if is_missing(value) else "?"
        for value in cells.distinct
    )
    dates = list(takewhile(PLAIN_DATE.fullmatch, texts))
    if len(dates) == len(cells.distinct) and any(dates):
        with suppress(ValueError):  # such as the 30th of February, which the slow path names
            return days_of(np.array(dates, dtype="datetime64[us]")[cells.codes])
    return cells


def label(value: Any) -> str:
    """A category's name, which is the same for 1 and 1.0, and in every library."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if float(value).is_integer() else str(float(str(value)))
    if (moment := as_moment(value)) is not None:
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def fold(text: str) -> str:
    """The form in which names are compared: " Oslo" becomes "oslo", and "007.0" becomes "7"."""
    text = normalize("NFC", text.strip().casefold()).replace("\N{NO-BREAK SPACE}", " ")
    return whole[1] if (whole := re.fullmatch(r"0*(-?\d+)(\.0*)?", text)) else text


class Matcher:
    """Finds a name's index by an exact match, else by a unique match after `fold`, else -1."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact = {name: index for index, name in enumerate(names)}

    @cached_property
    def folded(self) -> dict[str, int]:
        folded: dict[str, int] = {}
        for name, index in self.exact.items():
            key = fold(name)
            folded[key] = -1 if key in folded else index
        return folded

    def __call__(self, name: str) -> int:
        index = self.exact.get(name, self.exact.get(name.strip()))
        return self.folded.get(fold(name), -1) if index is None else index


def infer_kind(texts: list[str], spelled_as: Callable[[str], list[str]]) -> str:
    """Whether a column of text is a "number", a "date" or a "category".

    `texts` are its distinct values, without those that mean "no value". `spelled_as(kind)` gives
    the ones that look like a "number" or a "date". The majority decides, so that a typing slip is
    reported and does not turn measurements into categories. Whole numbers need a larger majority,
    since 2, 3, 4 and "5more" are categories. So are yes and no, as "maybe" can come later.
    """
    same_width = len(set(map(len, texts))) == 1 and len(texts[0]) >= MIN_CODE_WIDTH
    if same_width and all(map(str.isdigit, texts)) and any(text[0] == "0" for text in texts):
        return "category"  # codes with leading zeros, such as postcodes
    for kind in ("number", "date"):
        alike = spelled_as(kind)
        ratio = WHOLE_NUMBERS_PER_WORD if all(text.strip().isdigit() for text in alike) else 1
        if len(alike) > ratio * (len(texts) - len(alike)):
            return kind
    return "category"


def locate(wanted: Iterable[str], names: list[str], list_names: bool = False) -> list[int]:
    """The position of each wanted column among `names`. No column matches two wanted names.

    The error suggests a close name. If there is none and `list_names` is set, it lists them all.
    """
    wanted = list(wanted)
    find, taken = Matcher(names), set(wanted)
    positions = [find(name) for name in wanted]
    missing = [
        name
        for name, j in zip(wanted, positions, strict=True)
        if j < 0 or (names[j] != name and names[j] in taken)
    ]
    if missing:
        others = {fold(name): name for name in names if name not in taken}
        nearest = get_close_matches(fold(missing[0]), others, n=1)
        hint = f" Did you mean {others[nearest[0]]!r}?" if nearest else ""
        more = f" Also missing: {listing(missing[1:])}." if missing[1:] else ""
        has = f" It has {listing(names)}." if list_names and not nearest else ""
        raise ValueError(f"There is no column {missing[0]!r}.{hint}{more}{has}")
    return positions


def listing(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
