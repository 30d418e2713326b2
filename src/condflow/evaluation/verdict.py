"""Verdicts in plain words on scores and on coverage, for both the terminal and the report."""

from typing import Literal, NamedTuple

import numpy as np

from condflow.evaluation.calibration import LEVEL, Tally
from condflow.evaluation.comparison import Comparison
from condflow.evaluation.estimates import Estimate

MODEL = "this model"
TINY = 1e-150  # stands in for an error of zero
NEGLIGIBLE = 0.005  # a smaller difference rounds to 0%
COVERAGE_MARGIN = 0.025  # coverage within this of the expected is right, however many rows
GROSS_MARGIN = 0.12  # coverage this far below the expected makes a model unreliable
FEW_TARGETS = 3  # with more, the targets whose intervals are right share one sentence


class Finding(NamedTuple):
    status: Literal["good", "caution", "bad"]
    text: str


def percent(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:g}%"


def is_clear(gap: Estimate) -> bool:
    """Whether a lead is more than chance."""
    return bool(gap.mean > 2 * gap.se or np.isinf(gap.mean))


def against_baselines(result: Comparison) -> Finding:
    """For a comparison of one model, named `MODEL`, with at least one baseline."""
    others = sorted(set(result.scores) - {MODEL})
    own, changes = result.scores[MODEL]["crps"].mean, []
    for name in others:
        ratio = max(own, TINY) / max(result.scores[name]["crps"].mean, TINY)
        if abs(ratio - 1) < NEGLIGIBLE:
            changes.append(f"level with {name!r}")
        elif ratio > 10:
            changes.append(f"over 10 times that of {name!r}")
        else:
            changes.append(f"{abs(ratio - 1):.0%} {'below' if ratio < 1 else 'above'} {name!r}")
    errors = f"Its typical error (CRPS) is {' and '.join(changes)}."

    if result.best != MODEL and is_clear(result.gaps[MODEL]["nll"]):
        return Finding("bad", f"The simple baseline {result.best!r} does clearly better. {errors}")
    tied = [
        name for name in result.scores if name in others and not is_clear(result.gaps[name]["nll"])
    ]
    if tied:
        text = f"These rows cannot tell this model from the simple baseline {tied[0]!r}."
        return Finding("caution", f"{text} {errors}")
    rivals = {1: "the simple baseline", 2: "both simple baselines"}.get(
        len(others), "all baselines"
    )
    return Finding("good", f"This model does clearly better than {rivals}. {errors}")


def on_coverage(subject: str, tally: Tally, n_tests: int = 1) -> Finding:
    """Whether intervals or regions, which `subject` names, held as many outcomes as expected."""
    text = f"{subject} held {percent(tally.observed)} of the outcomes"
    if abs(tally.expected - LEVEL) > NEGLIGIBLE:
        text += f" ({percent(tally.expected)} is expected, as many lie exactly on an end)"
    if not tally.is_off(COVERAGE_MARGIN, n_tests):
        close = abs(tally.observed - tally.expected) <= COVERAGE_MARGIN
        return Finding("good", f"{text}: {'about right' if close else 'within chance of right'}.")
    if tally.observed > tally.expected:
        return Finding("caution", f"{text}: they are wider than they need be.")
    gross = tally.expected - tally.observed > GROSS_MARGIN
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
