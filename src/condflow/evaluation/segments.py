"""Sets of rows with similar values of one column: categories, stretches and periods."""

from typing import NamedTuple

import numpy as np

from condflow.evaluation.features import Feature
from condflow.numerics.arrays import Floats, Index

MAX_CATEGORIES = 30  # so that every category with 4% of the rows is a segment
MAX_STRETCHES, MIN_STRETCH_ROWS = 8, 40
NARROW_STRETCHES, MIN_NARROW_ROWS = 25, 10
PERIODS = ("year", "quarter", "month", "week", "day")


class Segment(NamedTuple):
    label: str
    rows: Index


def segments_of(
    feature: Feature, max_categories: int = MAX_CATEGORIES, max_values: int = MAX_STRETCHES
) -> list[Segment]:
    """Every row is in exactly one: a category, a stretch of values, the rest, or the missing.

    Numbers with up to `max_values` distinct values count as categories.
    """
    values = feature.values
    known = ~np.isnan(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    if feature.levels or len(distinct) <= max_values:
        common = distinct[np.sort(np.argsort(-counts, kind="stable")[:max_categories])]
        segments = _between(feature, [np.array([value, value]) for value in common])
        others = known & ~np.isin(values, common)
        segments.append(Segment("(all others)", np.flatnonzero(others)))
    else:
        count = int(np.clip(known.sum() // MIN_STRETCH_ROWS, 2, MAX_STRETCHES))
        segments = _between(feature, _spans(distinct, counts, count))
    segments.append(Segment("(missing)", np.flatnonzero(~known)))
    return [segment for segment in segments if len(segment.rows)]


def narrow_segments_of(feature: Feature) -> list[Segment]:
    """Overlapping stretches of 4% of the rows, where a wide one would dilute a local fault."""
    distinct, counts = np.unique(feature.values[~np.isnan(feature.values)], return_counts=True)
    too_few = counts.sum() < NARROW_STRETCHES * MIN_NARROW_ROWS
    if feature.levels or len(distinct) <= MAX_STRETCHES or too_few:
        return []
    return [
        segment
        for offset in (0.0, 0.5)
        for segment in _between(feature, _spans(distinct, counts, NARROW_STRETCHES, offset))
    ]


def periods_of(feature: Feature, period: str) -> list[Segment]:
    """The calendar periods of a date, in order. Weeks are ISO's, and start on Monday."""
    known = ~np.isnan(feature.values)
    days, of_row = np.unique(np.floor(feature.values[known]).astype(int), return_inverse=True)
    names = [
        {
            "year": f"{day.year}",
            "quarter": f"{day.year}-Q{(day.month + 2) // 3}",
            "month": f"{day.year}-{day.month:02}",
            "week": "{}-W{:02}".format(*day.isocalendar()),
            "day": day.isoformat(),
        }[period]
        for day in days.astype("datetime64[D]").tolist()
    ]
    levels, codes = np.unique(names, return_inverse=True)
    values = np.full(len(known), np.nan)
    values[known] = codes[of_row]
    periods = Feature(feature.name, "category", values, tuple(levels.tolist()))
    return segments_of(periods, len(levels))


def _spans(distinct: Floats, counts: Index, count: int, offset: float = 0.0) -> list[Floats]:
    """The first and last value of `count` bins with about as many rows each."""
    # Each distinct value goes where its middle row lies, so that ties stay together.
    bins = np.floor((counts.cumsum() - counts / 2) * count / counts.sum() + offset)
    return [part[[0, -1]] for part in np.split(distinct, np.flatnonzero(np.diff(bins)) + 1)]


def _between(feature: Feature, spans: list[Floats]) -> list[Segment]:
    if not spans:
        return []
    order = np.argsort(feature.values)
    ordered, (lows, highs) = feature.values[order], np.transpose(spans)
    ends = zip(ordered.searchsorted(lows), ordered.searchsorted(highs, "right"), strict=True)
    rows = (order[start:end] for start, end in ends)
    return list(map(Segment, _span_labels(feature, spans), rows))


def _span_labels(feature: Feature, spans: list[np.ndarray]) -> list[str]:
    """With as few digits as tell the stretches apart."""
    single = all(low == high for low, high in spans)
    if feature.kind == "date" and not single and spans[-1][1] - spans[0][0] > 4 * len(spans):
        spans = [np.floor(span) for span in spans]
    for digits in range(6 if single else 3, 16):
        ends = [[feature.text(end, digits) for end in span] for span in spans]
        lows, highs = zip(*ends, strict=True)
        if len(set(lows)) == len(set(highs)) == len(spans):
            break
    return [low if low == high else f"{low} to {high}" for low, high in ends]
