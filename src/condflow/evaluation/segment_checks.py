"""How a model fares in each segment of every feature, and which segments are off."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from condflow.evaluation.calibration import Tally
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.forecast import Forecast
from condflow.evaluation.formatting import number, percent
from condflow.evaluation.means import Means
from condflow.evaluation.segments import Segment, narrow_segments_of, segments_of
from condflow.numerics.arrays import Floats

# Smaller gaps are not worth a warning. The mean's are in units of `Means.scale`.
COVERAGE_MARGIN, SHARE_MARGIN, MEAN_MARGIN = 0.05, 0.08, 0.25
RARE_MARGIN = 0.25  # of a rare event's own probability
GROSS_MARGIN, GROSS_SHARE = 2.0, 0.02  # a mean this far off, in this share of the rows' weight
SUSPECT = 3.0  # in standard errors: only such segments get the exact tests
FEW_ROWS = 20  # a smaller segment is tested, but is no fair example of its feature
Breakdown = tuple[str, list[Segment]]  # a column's name, and its segments


class Fault(NamedTuple):
    subject: str  # "predictions"
    problem: str  # "too low"
    detail: str  # the figures that show it
    is_gross: bool = False

    def __str__(self) -> str:
        return f"{self.subject} {self.problem}"


@dataclass(frozen=True, eq=False)
class Check:
    """One target in one segment."""

    evidence: Evidence
    forecast: Forecast
    feature: str
    segment: Segment

    @property
    def key(self) -> tuple[str, str, str]:
        return self.forecast.name, self.feature, self.segment.label

    @cached_property
    def means(self) -> Means:
        return self.evidence.means(self.forecast, self.segment.rows)

    @cached_property
    def covered(self) -> Tally:
        return self.evidence.tally(self.forecast.covered, self.segment.rows)

    @cached_property
    def masses(self) -> dict[float, Tally]:
        events = self.forecast.masses.items()
        return {value: self.evidence.tally(event, self.segment.rows) for value, event in events}

    def fault(self, n_tests: int) -> Fault | None:
        """What is most wrong here. The tests are corrected for `n_tests` comparisons."""
        means, weights, rows = self.means, self.evidence.weights, self.segment.rows
        if means.is_off(MEAN_MARGIN, n_tests):
            large = weights[rows].sum() >= GROSS_SHARE * weights.sum()
            problem = "too low" if means.gap > 0 else "too high"
            detail = describe_means(means, self.forecast.digits)
            return Fault("predictions", problem, detail, large and means.is_beyond(GROSS_MARGIN))
        for value, tally in self.masses.items():
            if tally.is_off(tally.margin(SHARE_MARGIN, RARE_MARGIN), n_tests):
                what = f"exactly {number(value, 7)}"
                problem = f"{what} too {'often' if tally.observed > tally.expected else 'rarely'}"
                return Fault("outcomes", problem, describe_tally(tally, what))
        above = self.evidence.tally(self.forecast.above_median, rows)
        if above.is_off(SHARE_MARGIN, n_tests):
            problem = "too low" if above.observed > above.expected else "too high"
            return Fault("medians", problem, describe_tally(above, "above the median"))
        if self.covered.is_off(COVERAGE_MARGIN, n_tests):
            problem = "too narrow" if self.covered.observed < self.covered.expected else "too wide"
            return Fault("intervals", problem, describe_tally(self.covered, "inside"))
        return None


def describe_means(means: Means, digits: int) -> str:
    observed, predicted = number(means.observed, digits), number(means.predicted, digits)
    return f"outcomes average {observed} ± {number(means.se, 2)} against {predicted} predicted"


def describe_tally(tally: Tally, what: str) -> str:
    return f"{percent(tally.observed)} were {what}, where {percent(tally.expected)} is expected"


@dataclass(frozen=True)
class Scan:
    """The result of testing every segment."""

    faults: list[tuple[Check, Fault]]  # the gross first, then the clearest
    furthest: list[Check]  # of each feature, the segment that departs most; the clearest first
    n_segments: int

    @cached_property
    def _faults(self) -> dict[tuple[str, str, str], Fault]:
        return {check.key: fault for check, fault in self.faults}

    def fault_of(self, check: Check) -> Fault | None:
        return self._faults.get(check.key)

    def word_on(self, check: Check) -> str:
        """The fault; or "unclear" if the mean or the coverage is far off, but perhaps by chance."""
        if fault := self.fault_of(check):
            return str(fault)
        covered = abs(check.covered.observed - check.covered.expected) <= COVERAGE_MARGIN
        return "fine" if covered and check.means.is_within(MEAN_MARGIN) else "unclear"


def scan_segments(evidence: Evidence, more: Sequence[Breakdown] = ()) -> Scan:
    """Test each target in the segments of every feature, and in those of `more`."""
    screens = [(each, _residuals(each, evidence.weights)) for each in evidence.forecasts]
    suspects: list[tuple[float, bool, Check]] = []
    furthest: dict[str, tuple[float, Check]] = {}
    n_segments = 0
    for name, segment, is_narrow in _all_segments(evidence, more):
        n_segments += 1
        for forecast, residuals in screens:
            total, variance = residuals[segment.rows].sum(axis=0)
            scores = np.abs(total) / np.sqrt(variance + np.finfo(float).tiny)
            # The raw residual can raise a suspicion, but one outlier must not set the order.
            score, check = scores[1:].max(), Check(evidence, forecast, name, segment)
            if (scores > SUSPECT).any():
                suspects.append((score, is_narrow, check))
            rank = score if len(segment.rows) >= FEW_ROWS else 0.0
            if name not in furthest or rank > furthest[name][0]:
                furthest[name] = rank, check

    n_tests = n_segments * sum(3 + len(forecast.masses) for forecast in evidence.forecasts)
    faults: list[tuple[Check, Fault]] = []
    faulty_rows: dict[tuple[str, str], np.ndarray] = {}
    for _, is_narrow, check in sorted(suspects, key=lambda suspect: -suspect[0]):
        taken = faulty_rows.setdefault(check.key[:2], np.zeros(len(evidence), dtype=bool))
        if is_narrow and taken[check.segment.rows].any():  # a clearer segment says it already
            continue
        if fault := check.fault(n_tests):
            faults.append((check, fault))
            taken[check.segment.rows] = True
    faults.sort(key=lambda pair: not pair[1].is_gross)
    ranked = sorted(furthest.values(), key=lambda pair: -pair[0])
    return Scan(faults, [check for _, check in ranked], n_segments)


def _all_segments(
    evidence: Evidence, more: Sequence[Breakdown]
) -> Iterator[tuple[str, Segment, bool]]:
    """Each segment once, with its column's name and whether it is a narrow stretch."""

    def candidates() -> Iterator[tuple[str, list[Segment], bool]]:
        yield from ((name, segments, False) for name, segments in more)
        for feature in evidence.features.each:
            yield feature.name, segments_of(feature), False
            yield feature.name, narrow_segments_of(feature), True

    seen = set()
    for name, segments, is_narrow in candidates():
        for segment in segments:
            if (name, segment.label) not in seen:
                seen.add((name, segment.label))
                yield name, segment, is_narrow


def _residuals(forecast: Forecast, weights: Floats) -> Floats:
    """Weighted residuals and their variances under the model: shape (n, 2, tests)."""
    raw = np.where(np.isfinite(forecast.mean), forecast.y - forecast.mean, 0.0)
    pairs = [(r, forecast.binned_variance) for r in (raw, forecast.binned - forecast.binned_mean)]
    for happened, p in (forecast.covered, forecast.above_median, *forecast.masses.values()):
        pairs.append((happened - p, (p * (1 - p)).clip(min=1e-12)))
    return np.ascontiguousarray((np.array(pairs) * [weights, weights**2]).T)
