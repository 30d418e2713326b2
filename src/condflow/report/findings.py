"""The checks of a report, and what each means in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from condflow.data.values import count, listing
from condflow.evaluation import Comparison
from condflow.evaluation.calibration import LEVEL, Forecast, Tally
from condflow.evaluation.verdict import (
    COVERAGE_MARGIN,
    MODEL,
    Finding,
    against_baselines,
    on_coverage,
    on_intervals,
    percent,
)
from condflow.plots.canvas import number
from condflow.plots.extent import FAINT, Extent
from condflow.plots.features import NEW
from condflow.report.evidence import Evidence
from condflow.report.segments import Check

FEW_ROWS, FEW_GROUPS = 100, 10
MEDIAN_MARGIN = 0.05
TAIL = 0.01
MEAN_ERRORS, MEAN_MARGIN = 3.5, 0.15  # in standard errors; as a share of the mean absolute error
IMPOSSIBLE_SHARE, UNSEEN_SHARE = 0.05, 0.02  # of the rows
HEADLINES = {
    "bad": "Do not rely on this model",
    "caution": "Use this model with care",
    "good": "This model holds up on these rows",
}


class CalibrationCheck(NamedTuple):
    """One event of one target, and whether its frequency differs from the predicted one."""

    target: str
    what: str
    tally: Tally
    is_off: bool


def calibration_checks(evidence: Evidence, forecast: Forecast) -> list[CalibrationCheck]:
    """The interval first; then the median, the tails and the point masses."""
    dist = forecast.dist
    events = [
        (f"inside the {percent(LEVEL)} interval", forecast.covered, COVERAGE_MARGIN),
        ("above the median", forecast.above_median, MEDIAN_MARGIN),
        (f"below the {percent(TAIL)} quantile", forecast.below(dist.ppf(TAIL)), TAIL),
        (f"above the {percent(1 - TAIL)} quantile", forecast.above(dist.isf(TAIL)), TAIL),
    ]
    for value in Extent.of(dist[0]).atoms:
        event = forecast.exactly(value)
        if max(part.mean() for part in event) >= FAINT:  # predicted or observed often enough
            events.append((f"exactly {number(value, 10)}", event, TAIL))
    n_tests = len(evidence.forecasts)
    tallies = ((what, evidence.tally(event), margin) for what, event, margin in events)
    return [
        CalibrationCheck(forecast.name, what, t, t.is_off(margin, n_tests))
        for what, t, margin in tallies
    ]


def findings(
    evidence: Evidence,
    scores: Comparison,
    calibration: list[list[CalibrationCheck]],
    faults: list[tuple[Check, str]],
) -> list[Finding]:
    """The worst first."""
    found = [against_baselines(scores)] if set(scores.scores) != {MODEL} else []
    found += [*_on_calibration(evidence, calibration), *_on_averages(evidence)]
    found += [_on_segments(faults, evidence), *_on_rows(evidence)]
    return sorted(found, key=lambda finding: list(HEADLINES).index(finding.status))


def _of(evidence: Evidence, target: str) -> str:
    return f" of {target!r}" if evidence.dist.n_targets > 1 else ""


def _on_calibration(
    evidence: Evidence, calibration: list[list[CalibrationCheck]]
) -> Iterator[Finding]:
    yield from on_intervals({own[0].target: own[0].tally for own in calibration})
    if evidence.dist.n_targets > 1:
        tally = evidence.tally(evidence.jointly_covered)
        subject = f"Its {percent(LEVEL)} regions for all targets together"
        yield on_coverage(subject, tally)
    for target, what, tally, is_off in (each for own in calibration for each in own[1:]):
        if is_off:
            yield Finding(
                "caution",
                f"{percent(tally.observed)} of the outcomes{_of(evidence, target)} were {what}, "
                f"but the model expects {percent(tally.expected)}.",
            )


def _on_averages(evidence: Evidence) -> Iterator[Finding]:
    """Quantiles can all be right while a heavy tail puts the total far off."""
    for j, forecast in enumerate(evidence.forecasts):
        predicted, observed = (evidence.average(v).mean for v in (forecast.mean, forecast.y))
        # Most samples of a heavy tail fall short of its mean, and understate their own error.
        simulated = np.average(evidence.draws[..., j], axis=1, weights=evidence.weights)
        plausible = simulated.min() <= observed <= simulated.max()
        gap = evidence.average(forecast.y - forecast.mean)
        usual = evidence.average(np.abs(forecast.y - forecast.median)).mean
        if not np.isfinite(gap.mean):
            text = f"The predicted mean{_of(evidence, forecast.name)} is not finite for some rows."
            yield Finding("caution", f"{text} Use the median.")
        elif abs(gap.mean) > max(MEAN_ERRORS * gap.se, MEAN_MARGIN * usual) and not plausible:
            digits = digits_for(forecast)
            yield Finding(
                "caution",
                f"The outcomes{_of(evidence, forecast.name)} average {number(observed, digits)}, "
                f"but the predicted means {number(predicted, digits)}: totals will be too "
                f"{'low' if gap.mean > 0 else 'high'}.",
            )


def digits_for(forecast: Forecast) -> int:
    """Enough significant digits to tell the target's values apart."""
    spread = np.std(forecast.y) or np.inf
    return int(np.clip(3.5 + np.log10(max(np.median(np.abs(forecast.y)) / spread, 1)), 3, 15))


def _on_segments(faults: list[tuple[Check, str]], evidence: Evidence) -> Finding:
    if not faults:
        return Finding(
            "good", "No segment of the main features is off by more than chance explains."
        )
    check, fault = faults[0]
    opening = (
        "One segment is off:" if len(faults) == 1 else f"{len(faults)} segments are off. Clearest:"
    )
    return Finding(
        "caution",
        f"{opening} where {check.feature!r} is {check.segment.label}, "
        f"{fault.replace(' ', _of(evidence, check.target) + ' are ', 1)}.",
    )


def _on_rows(evidence: Evidence) -> Iterator[Finding]:
    weights = evidence.weights
    if (worth := round(weights.sum() ** 2 / (weights @ weights))) < FEW_ROWS:
        rows = count(worth, "row")
        basis = rows if worth == len(evidence) else f"weights that are worth only {rows}"
        yield Finding("caution", f"This rests on {basis}: too few to show any but gross faults.")
    if evidence.groups is not None and (groups := len(np.unique(evidence.groups))) < FEW_GROUPS:
        source = "one group" if groups == 1 else f"{groups} groups"
        yield Finding("caution", f"The rows come from only {source}: others may fare differently.")
    if impossible := int(np.isneginf(evidence.log_density).sum()):
        yield Finding(
            "bad" if impossible > IMPOSSIBLE_SHARE * len(evidence) else "caution",
            f"The model rules out the outcome of {impossible:,} of these rows: it lies beyond a "
            "bound, or between the steps of a grid. They head the surprising rows below.",
        )
    new = {
        feature.name: feature.values == len(feature.levels) - 1
        for feature in evidence.features.each
        if feature.levels[-1:] == (NEW,)
    }
    if new and (share := np.any([*new.values()], axis=0).mean()) >= UNSEEN_SHARE:
        yield Finding(
            "caution",
            f"{percent(share)} of the rows have a category that the model never saw, in "
            f"{listing([*new])}.",
        )
