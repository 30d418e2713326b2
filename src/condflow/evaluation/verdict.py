"""The verdict on a model in plain words, for both the terminal and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from condflow.data.values import count, listing
from condflow.evaluation.calibration import LEVEL, Tally
from condflow.evaluation.comparison import Comparison
from condflow.evaluation.estimates import Estimate
from condflow.evaluation.evidence import MODEL, Evidence
from condflow.evaluation.features import NEW
from condflow.evaluation.forecast import TAIL, Forecast
from condflow.evaluation.formatting import number, percent
from condflow.evaluation.means import Means
from condflow.evaluation.segment_checks import Breakdown, Scan, describe_means, scan_segments

Status = Literal["good", "caution", "bad"]
HEADLINES: dict[Status, str] = {  # the worst first
    "bad": "Do not rely on this model",
    "caution": "Use this model with care",
    "good": "This model holds up on these rows",
}
TINY = 1e-150  # stands in for an error of zero
NEGLIGIBLE = 0.005  # a smaller difference rounds to 0%
CRPS_MARGIN = 0.02
COVERAGE_MARGIN = 0.025  # coverage within this of the expected is right, however many rows
GROSS_MARGIN = 0.12  # coverage this far below the expected makes a model unreliable
MEDIAN_MARGIN = 0.05
MASS_MARGIN, RARE_MARGIN = 0.025, 0.15  # the second is a share of a rare event's probability
MEAN_MARGIN, GROSS_MEAN_MARGIN = 0.15, 1.0  # in units of `Means.scale`
FEW_TARGETS = 3  # with more, the targets that are right share one sentence
FEW_ROWS, FEW_GROUPS, FEW_EVENTS = 100, 10, 30
ENOUGH_EVENTS = 750  # outcomes off the commonest mass: about 30 in a segment of 4%
IMPOSSIBLE_SHARE, UNSEEN_SHARE = 0.05, 0.02  # of the rows


class Finding(NamedTuple):
    status: Status
    text: str


class Frequency(NamedTuple):
    """One event of one target, and whether it happens more or less often than predicted."""

    target: str
    what: str
    tally: Tally
    is_off: bool


@dataclass(frozen=True)
class Verdict:
    """The findings, worst first, and the checks behind them."""

    findings: list[Finding]
    frequencies: list[list[Frequency]]  # for each target
    means: list[tuple[Means, bool]]  # for each target, with whether they are off
    scan: Scan

    @property
    def status(self) -> Status:
        return self.findings[0].status


def judge(evidence: Evidence, scores: Comparison | None, more: Sequence[Breakdown] = ()) -> Verdict:
    """`scores` compares the model with baselines. `more` adds segments to those of the features."""
    forecasts, scan = evidence.forecasts, scan_segments(evidence, more)
    frequencies = [_frequencies(evidence, forecast) for forecast in forecasts]
    means = [(m, m.is_off(MEAN_MARGIN, len(forecasts))) for m in map(evidence.means, forecasts)]
    found = [against_baselines(scores)] if scores and len(scores.scores) > 1 else []
    overall = [*_on_means(evidence, means), *_on_frequencies(evidence, frequencies)]
    found += overall
    # A fault of the whole is in the segments too, even where each is too small to show it.
    if scan.faults or all(finding.status == "good" for finding in overall):
        found.append(_on_segments(evidence, scan))
    found += _on_rows(evidence)
    found.sort(key=lambda finding: list(HEADLINES).index(finding.status))
    return Verdict(found, frequencies, means, scan)


def is_clear(gap: Estimate) -> bool:
    """Whether a lead is more than chance."""
    return bool(gap.mean > 2 * gap.se or np.isinf(gap.mean))


def against_baselines(result: Comparison) -> Finding:
    """For a comparison of one model, named `MODEL`, with at least one baseline.

    NLL decides. Where CRPS tells another story, the sentence says which score says what.
    """
    others = sorted(set(result.scores) - {MODEL})
    own = max(result.scores[MODEL]["crps"].mean, TINY)
    ratios = {name: own / max(result.scores[name]["crps"].mean, TINY) for name in others}
    changes = (f"{_describe_ratio(ratios[name])} {name!r}" for name in others)
    errors = f"typical error (CRPS) is {' and '.join(changes)}."

    if result.best != MODEL and is_clear(result.gaps[MODEL]["nll"]):
        rival = f"The simple baseline {result.best!r}"
        if ratios[result.best] >= 1 + NEGLIGIBLE:
            return Finding("bad", f"{rival} does clearly better. This model's {errors}")
        return Finding(
            "bad", f"{rival} has better probabilities (NLL), though this model's {errors}"
        )
    tied = [
        name for name in result.scores if name in others and not is_clear(result.gaps[name]["nll"])
    ]
    if tied:
        text = f"Its probabilities (NLL) are within chance of the simple baseline {tied[0]!r}."
        return Finding("caution", f"{text} Its {errors}")
    rivals = {1: "the simple baseline", 2: "both simple baselines"}.get(
        len(others), "all baselines"
    )
    if max(ratios.values()) <= 1 - CRPS_MARGIN:
        return Finding("good", f"This model does clearly better than {rivals}. Its {errors}")
    leads = (result.gaps[name]["crps"] for name in others if ratios[name] > 1 + CRPS_MARGIN)
    worse = any(is_clear(Estimate(-lead.mean, lead.se)) for lead in leads)
    text = f"This model has better probabilities (NLL) than {rivals}, while its {errors}"
    return Finding("caution" if worse else "good", text)


def _describe_ratio(ratio: float) -> str:
    if abs(ratio - 1) < NEGLIGIBLE:
        return "level with"
    if ratio > 10:
        return "over 10 times that of"
    return f"{abs(ratio - 1):.0%} {'below' if ratio < 1 else 'above'}"


def on_coverage(subject: str, tally: Tally, n_tests: int = 1) -> Finding:
    """Whether intervals or regions, which `subject` names, held as many outcomes as expected."""
    text = f"{subject} held {percent(tally.observed)} of the outcomes"
    if abs(tally.expected - LEVEL) > NEGLIGIBLE:
        text += f" ({percent(tally.expected)} is expected, as many lie exactly on an end)"
    gross = tally.expected - tally.observed > GROSS_MARGIN
    if not tally.is_off(COVERAGE_MARGIN, n_tests):
        if gross:
            return Finding("caution", f"{text}: far too few, though these rows cannot prove it.")
        close = abs(tally.observed - tally.expected) <= COVERAGE_MARGIN
        return Finding("good", f"{text}: {'about right' if close else 'within chance of right'}.")
    if tally.observed > tally.expected:
        return Finding("caution", f"{text}: they are wider than they need be.")
    return Finding("bad" if gross else "caution", f"{text}: they are too narrow.")


def on_intervals(tallies: dict[str, Tally]) -> list[Finding]:
    """The verdict on each target's central intervals, from their coverage by the target's name."""
    n, intervals = len(tallies), f"{percent(LEVEL)} intervals"
    found = {
        name: on_coverage(f"Its {intervals}" + f" of {name!r}" * (n > 1), tally, n)
        for name, tally in tallies.items()
    }
    right = sorted(tallies[name].observed for name in found if found[name].status == "good")
    if n <= FEW_TARGETS or not right:
        return list(found.values())
    text = (
        f"For {len(right)} of {n} targets, the {intervals} are right, within chance: they held "
        f"{percent(right[0])} to {percent(right[-1])}."
    )
    return [Finding("good", text), *(each for each in found.values() if each.status != "good")]


def _of(evidence: Evidence, target: str) -> str:
    return f" of {target!r}" if evidence.dist.n_targets > 1 else ""


def _frequencies(evidence: Evidence, forecast: Forecast) -> list[Frequency]:
    """The interval first; then the median, the tails and the point masses."""
    events = [
        (f"inside the {percent(LEVEL)} interval", forecast.covered, COVERAGE_MARGIN),
        ("above the median", forecast.above_median, MEDIAN_MARGIN),
        (f"below the {percent(TAIL)} quantile", forecast.low_tail, TAIL),
        (f"above the {percent(1 - TAIL)} quantile", forecast.high_tail, TAIL),
    ]
    found, n_tests = [], len(evidence.forecasts)
    for what, event, margin in events:
        tally = evidence.tally(event)
        found.append(Frequency(forecast.name, what, tally, tally.is_off(margin, n_tests)))
    for value, event in forecast.masses.items():
        tally = evidence.tally(event)
        is_off = tally.is_off(
            tally.margin(MASS_MARGIN, RARE_MARGIN), n_tests * len(forecast.masses)
        )
        found.append(Frequency(forecast.name, f"exactly {number(value, 7)}", tally, is_off))
    return found


def _on_frequencies(evidence: Evidence, frequencies: list[list[Frequency]]) -> Iterator[Finding]:
    yield from on_intervals({own[0].target: own[0].tally for own in frequencies})
    if evidence.dist.n_targets > 1:
        subject = f"Its {percent(LEVEL)} regions for all targets together"
        yield on_coverage(subject, evidence.tally(evidence.jointly_covered))
    for target, what, tally, is_off in (each for own in frequencies for each in own[1:]):
        if is_off:
            yield Finding(
                "caution",
                f"{percent(tally.observed)} of the outcomes{_of(evidence, target)} were {what}, "
                f"but the model expects {percent(tally.expected)}.",
            )


def _on_means(evidence: Evidence, overall: list[tuple[Means, bool]]) -> Iterator[Finding]:
    """Quantiles can all be right while a heavy tail puts the total far off."""
    n_right, many = 0, len(overall) > FEW_TARGETS
    for forecast, (means, is_off) in zip(evidence.forecasts, overall, strict=True):
        of = _of(evidence, forecast.name)
        text = describe_means(means, forecast.digits).replace("outcomes", f"Overall, outcomes{of}")
        if not np.isfinite(means.predicted):
            text = f"The predicted mean{of} is not finite for some rows. Use the median."
            yield Finding("caution", text)
        elif is_off:
            text += f": totals will be too {'low' if means.gap > 0 else 'high'}."
            yield Finding("bad" if means.is_beyond(GROSS_MEAN_MARGIN) else "caution", text)
        elif many:
            n_right += 1
        else:
            close = means.is_within(MEAN_MARGIN)
            yield Finding("good", f"{text}: {'close' if close else 'the gap may be chance'}.")
    if n_right:
        yield Finding(
            "good", f"For {n_right} of {len(overall)} targets, the overall mean is right."
        )


def _on_segments(evidence: Evidence, scan: Scan) -> Finding:
    if not scan.faults:
        text = f"No segment of any feature is clearly off, of {scan.n_segments:,} tested."
        masses = (event for each in evidence.forecasts for event in each.masses.values())
        events = min(((1 - mass.happened).sum() for mass in masses), default=len(evidence))
        if events < ENOUGH_EVENTS:
            text += " A fault in a small one would take more rows to show."
        return Finding("good", text)
    (check, fault), n = scan.faults[0], len(scan.faults)
    return Finding(
        "bad" if fault.is_gross else "caution",
        f"{'One segment is off:' if n == 1 else f'{n:,} segments are off. Most of all,'} where "
        f"{check.feature!r} is {check.segment.label}, {fault.subject}"
        f"{_of(evidence, check.forecast.name)} are {fault.problem}: {fault.detail}.",
    )


def _on_rows(evidence: Evidence) -> Iterator[Finding]:
    weights, too_few = evidence.weights, "too few to show any but gross faults"
    if (worth := round(weights.sum() ** 2 / (weights @ weights))) < FEW_ROWS:
        rows = count(worth, "row")
        basis = rows if worth == len(evidence) else f"weights that are worth only {rows}"
        yield Finding("caution", f"This rests on {basis}: {too_few}.")
    for forecast in evidence.forecasts if worth >= FEW_ROWS else ():
        for value, (happened, probability) in forecast.masses.items():
            if max(n := int((1 - happened).sum()), (1 - probability).sum()) < FEW_EVENTS:
                subject = f"Outcomes{_of(evidence, forecast.name)} other than {number(value, 7)}"
                yield Finding("caution", f"{subject} are in only {count(n, 'row')}: {too_few}.")
    if evidence.groups is not None and (groups := len(np.unique(evidence.groups))) < FEW_GROUPS:
        source = "one group" if groups == 1 else f"{groups} groups"
        yield Finding("caution", f"The rows come from only {source}: others may fare differently.")
    if impossible := int(np.isneginf(evidence.log_density).sum()):
        yield Finding(
            "bad" if impossible > IMPOSSIBLE_SHARE * len(evidence) else "caution",
            f"The model rules out the outcome of {impossible:,} of these rows: it lies beyond a "
            "bound, or between the steps of a grid.",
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
