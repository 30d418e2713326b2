"""A file's columns before they are parsed, in batches of rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import polars as pl

from condflow.data.values import NO_VALUE, as_number

BATCH_CELLS, MIN_BATCH_ROWS = 400_000, 100
WIDE = 200  # columns; each further one counts a tenth towards a batch's cells
# Text whose value is not plain to see: 1.000 may be a thousand, and 007 a code.
UNCLEAR = r"^[-+]?([1-9]\d{0,2}[.,]\d{3}|0\d+)$"


@dataclass(frozen=True)
class RawColumn:
    """Some rows of one column: text, or the typed values of a Parquet file."""

    name: str
    rows: np.ndarray
    raw: pl.Series
    missing: Sequence[str] = ()  # what the user says stands for no value
    stored: list[bool] | None = None  # which cells a workbook holds as numbers

    @cached_property
    def text(self) -> pl.Series:
        """Without outer spaces, with one form for each accent and space, and null if empty."""
        raw = self.raw.alias("")
        if raw.dtype.is_nested() or raw.dtype == pl.Binary:
            raise ValueError(
                f"Column {self.name!r} holds {raw.dtype} values. Leave it out with --drop."
            )
        raw = raw.dt.to_string("polars") if raw.dtype == pl.Duration else raw
        text = raw.cast(pl.String).str.strip_chars()
        if text.str.contains(r"[^\x00-\x7f]").any():
            text = text.str.normalize("NFC").str.replace_all(r"\p{Zs}", " ")
        empty = text.is_in(["", *self.missing])
        return null_where(text, empty | self._is_sentinel(text) if self.sentinels else empty)

    @cached_property
    def sentinels(self) -> list[float]:
        """The numbers among `missing`. They match by value, so -200 is also -200.0."""
        numbers = (as_number(re.sub(r",(?!\d{3}$)", ".", text)) for text in self.missing)
        return [number for number in numbers if number is not None]

    def _is_sentinel(self, text: pl.Series) -> pl.Series:
        """Plain spellings only. `Reader` finds the others, once it knows the decimal mark."""
        raw, sentinels = self.raw.alias(""), pl.Series(self.sentinels)
        if raw.dtype.is_float():  # rounded as the file has rounded them
            return raw.cast(pl.Float64).is_in(sentinels.cast(raw.dtype).cast(pl.Float64).to_list())
        found = text.str.replace(",", ".").cast(pl.Float64, strict=False).is_in(self.sentinels)
        if raw.dtype.is_numeric():
            return found
        return found & (~text.str.contains(UNCLEAR) | pl.Series(self.stored or [False]))

    @cached_property
    def values(self) -> pl.Series:
        """The text in lower case, and null also for "NA", "#N/A" and the like."""
        text = self.text.str.to_lowercase()
        return null_where(text, text.is_in(NO_VALUE))

    def filter(self, kept: np.ndarray) -> Self:
        stored = self.stored and np.array(self.stored)[kept].tolist()
        return replace(self, rows=self.rows[kept], raw=self.raw.filter(kept), stored=stored)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return replace(
            parts[0],
            rows=np.concatenate([part.rows for part in parts]),
            raw=pl.concat([part.raw for part in parts]),
            stored=parts[0].stored and [cell for part in parts for cell in part.stored or ()],
        )

    def refuse(self, where: pl.Series, why: str) -> NoReturn:
        """Raise an error that names the first cell of `where`. `{row}` in `why` is its row."""
        at = int(where.fill_null(False).arg_true()[0])
        why = why.replace("{row}", str(self.rows[at]))
        raise ValueError(f"Column {self.name!r}, row {self.rows[at]}: {self.text[at][:60]!r} {why}")


def null_where(series: pl.Series, where: pl.Series) -> pl.Series:
    return series.set(where.fill_null(False), None) if where.any() else series


Batch = dict[str, RawColumn]


@dataclass
class Source:
    """An open file. `batches(names)` reads those columns. A blank name becomes "column 3"."""

    name: str
    columns: list[str]
    batches: Callable[[Sequence[str]], Iterator[Batch]]
    separator: str | None = None
    n_rows: int | None = None  # known for Parquet, which can be read again too
    progress: Callable[[], float | None] = lambda: None  # the share that was read


def batch_rows(width: int) -> int:
    """Wide tables get more cells, since each column of a batch has a fixed cost."""
    return max(MIN_BATCH_ROWS, BATCH_CELLS // min(width, WIDE + width // 10))
