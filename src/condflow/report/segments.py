"""Groups of rows with similar values of one feature, and how the model fares in each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from condflow.evaluation.calibration import Forecast, Tally
from condflow.plots.features import Feature
from condflow.report.evidence import Evidence

MAX_SEGMENTS = 8
MIN_SEGMENT_ROWS = 40
COVERAGE_MARGIN, MEDIAN_MARGIN = 0.05, 0.08  # smaller gaps are not worth a warning


class Segment(NamedTuple):
    label: str
    rows: NDArray[np.intp]


def segments_of(feature: Feature) -> list[Segment]:
    """Every row is in exactly one: a category, a stretch of values, the rest, or the missing."""
    values = feature.values
    known = ~np.isnan(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    if feature.levels or len(distinct) <= MAX_SEGMENTS:
        common = distinct[np.sort(np.argsort(-counts, kind="stable")[:MAX_SEGMENTS])]
        masks = [(feature.text(value), values == value) for value in common]
        masks.append(("(all others)", known & ~np.isin(values, common)))
    else:
        count = int(np.clip(known.sum() // MIN_SEGMENT_ROWS, 2, MAX_SEGMENTS))
        # Each distinct value goes where its middle row lies, so that ties stay together.
        bins = ((counts.cumsum() - counts / 2) * count // counts.sum()).astype(int)
        spans = [distinct[bins == k][[0, -1]] for k in np.unique(bins)]
        labels = _span_labels(feature, spans)
        masks = [
            (text, (a <= values) & (values <= b))
            for text, (a, b) in zip(labels, spans, strict=True)
        ]
    masks.append(("(missing)", ~known))
    return [Segment(label, np.flatnonzero(mask)) for label, mask in masks if mask.any()]


def _span_labels(feature: Feature, spans: list[np.ndarray]) -> list[str]:
    """With as few digits as tell the stretches apart."""
    if feature.kind == "date" and spans[-1][1] - spans[0][0] > 4 * MAX_SEGMENTS:
        spans = [np.floor(span) for span in spans]
    for digits in range(3, 16):
        ends = [[feature.text(end, digits) for end in span] for span in spans]
        lows, highs = zip(*ends, strict=True)
        if len(set(lows)) == len(set(highs)) == len(spans):
            break
    return [low if low == high else f"{low} to {high}" for low, high in ends]


@dataclass(frozen=True)
class Check:
    """One target in one segment."""

    feature: str
    segment: Segment
    target: str
    covered: Tally
    above_median: Tally
    predicted: float  # the mean
    observed: float

    def fault(self, n_checks: int) -> str:
        """What is wrong here, or "". The tests are corrected for `n_checks` comparisons."""
        if self.above_median.is_off(MEDIAN_MARGIN, 2 * n_checks):
            low = self.above_median.observed > self.above_median.expected
            return f"predictions too {'low' if low else 'high'}"
        if self.covered.is_off(COVERAGE_MARGIN, 2 * n_checks):
            narrow = self.covered.observed < self.covered.expected
            return f"intervals too {'narrow' if narrow else 'wide'}"
        return ""


def check_segments(evidence: Evidence, feature: Feature, forecast: Forecast) -> list[Check]:
    return [
        Check(
            feature.name,
            segment,
            forecast.name,
            evidence.tally(forecast.covered, segment.rows),
            evidence.tally(forecast.above_median, segment.rows),
            evidence.average(forecast.mean, segment.rows).mean,
            evidence.average(forecast.y, segment.rows).mean,
        )
        for segment in segments_of(feature)
    ]
