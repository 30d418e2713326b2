"""The checks of a report, and what each means in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from condflow.data.values import listing
from condflow.evaluation import Comparison
from condflow.evaluation.verdict import MODEL, Finding, against_baselines
from condflow.plots.canvas import number, percent
from condflow.plots.features import NEW
from condflow.report.evidence import LEVEL, Evidence, Forecast, Tally
from condflow.report.segments import Check

FEW_ROWS, FEW_GROUPS = 100, 10
COVERAGE_MARGIN, GROSS_MARGIN = 0.025, 0.12
MEDIAN_MARGIN = 0.05
TAIL = 0.01
HEADLINES = {
    "bad": "Do not rely on this model",
    "caution": "Use this model with care",
    "good": "This model holds up on these rows",
}


class Promise(NamedTuple):
    """Something that should happen as often as the model says."""

    target: str
    what: str
    tally: Tally
    broken: bool


def promises(evidence: Evidence, forecast: Forecast) -> list[Promise]:
    """The interval first; then the median, the tails and the point masses."""
    dist = forecast.dist
    events = [
        (f"inside the {percent(LEVEL)} interval", forecast.covered, COVERAGE_MARGIN),
        ("above the median", forecast.above_median, MEDIAN_MARGIN),
        (f"below the {percent(TAIL)} quantile", forecast.below(dist.ppf(TAIL)), TAIL),
        (f"above the {percent(1 - TAIL)} quantile", forecast.above(dist.isf(TAIL)), TAIL),
    ]
    events += [(f"exactly {number(v, 10)}", forecast.exactly(v), TAIL) for v in forecast.atoms]
    n_tests = len(evidence.forecasts)
    tallies = ((what, evidence.tally(event), margin) for what, event, margin in events)
    return [
        Promise(forecast.name, what, t, t.is_off(margin, n_tests)) for what, t, margin in tallies
    ]


def findings(
    evidence: Evidence,
    scores: Comparison,
    promised: list[list[Promise]],
    faults: list[tuple[Check, str]],
) -> list[Finding]:
    """The worst first."""
    found = [against_baselines(scores)] if set(scores.scores) != {MODEL} else []
    found += [*_on_intervals(evidence, promised), *_on_averages(evidence)]
    found += [_on_segments(faults, evidence), *_on_rows(evidence)]
    return sorted(found, key=lambda finding: list(HEADLINES).index(finding.status))


def _of(evidence: Evidence, target: str) -> str:
    return f" of {target!r}" if evidence.dist.n_targets > 1 else ""


def _on_coverage(subject: str, tally: Tally, broken: bool) -> Finding:
    text = f"{subject} held {percent(tally.observed)} of the outcomes"
    if abs(tally.expected - LEVEL) > 0.005:
        text += f" ({percent(tally.expected)} is expected, as many lie exactly on an end)"
    if not broken:
        close = abs(tally.observed - tally.expected) <= COVERAGE_MARGIN
        return Finding("good", f"{text}: {'about right' if close else 'within chance of right'}.")
    if tally.observed > tally.expected:
        return Finding("caution", f"{text}: they are wider than they need be.")
    gross = tally.expected - tally.observed > GROSS_MARGIN
    return Finding("bad" if gross else "caution", f"{text}: they are too narrow.")


def _on_intervals(evidence: Evidence, promised: list[list[Promise]]) -> Iterator[Finding]:
    intervals = [own[0] for own in promised]
    if len(intervals) > 3 and (sound := [each for each in intervals if not each.broken]):
        shares = sorted(each.tally.observed for each in sound)
        yield Finding(
            "good",
            f"For {len(sound)} of {len(intervals)} targets, the {percent(LEVEL)} intervals are "
            f"right, within chance: they held {percent(shares[0])} to {percent(shares[-1])}.",
        )
        intervals = [each for each in intervals if each.broken]
    for target, _, tally, broken in intervals:
        yield _on_coverage(f"Its {percent(LEVEL)} intervals{_of(evidence, target)}", tally, broken)
    if evidence.dist.n_targets > 1:
        tally = evidence.tally(evidence.jointly_covered)
        subject = f"Its {percent(LEVEL)} regions for all targets together"
        yield _on_coverage(subject, tally, tally.is_off(COVERAGE_MARGIN))
    for target, what, tally, broken in (each for own in promised for each in own[1:]):
        if broken:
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
        elif abs(gap.mean) > max(3.5 * gap.se, 0.15 * usual) and not plausible:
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
    count = (
        "One segment is off:" if len(faults) == 1 else f"{len(faults)} segments are off. Clearest:"
    )
    return Finding(
        "caution",
        f"{count} where {check.feature!r} is {check.segment.label}, "
        f"{fault.replace(' ', _of(evidence, check.target) + ' are ', 1)}.",
    )


def _on_rows(evidence: Evidence) -> Iterator[Finding]:
    weights = evidence.weights
    if (worth := round(weights.sum() ** 2 / (weights @ weights))) < FEW_ROWS:
        rows = "1 row" if worth == 1 else f"{worth} rows"
        basis = rows if worth == len(evidence) else f"weights that are worth only {rows}"
        yield Finding("caution", f"This rests on {basis}: too few to show any but gross faults.")
    if evidence.groups is not None and (groups := len(np.unique(evidence.groups))) < FEW_GROUPS:
        source = "one group" if groups == 1 else f"{groups} groups"
        yield Finding("caution", f"The rows come from only {source}: others may fare differently.")
    if impossible := int(np.isneginf(evidence.log_density).sum()):
        yield Finding(
            "bad" if impossible > 0.05 * len(evidence) else "caution",
            f"The model rules out the outcome of {impossible:,} of these rows: it lies beyond a "
            "bound, or between the steps of a grid. They head the surprising rows below.",
        )
    new = {
        feature.name: feature.values == len(feature.levels) - 1
        for feature in evidence.features.each
        if feature.levels[-1:] == (NEW,)
    }
    if new and (share := np.any([*new.values()], axis=0).mean()) >= 0.02:
        yield Finding(
            "caution",
            f"{percent(share)} of the rows have a category that the model never saw, in "
            f"{listing([*new])}.",
        )
