"""What a comparison with the baselines says, in plain words."""

from typing import Literal, NamedTuple

import numpy as np

from condflow.evaluation.comparison import Comparison
from condflow.evaluation.estimates import Estimate

MODEL = "this model"
TINY = 1e-150  # stands in for an error of zero


class Finding(NamedTuple):
    status: Literal["good", "caution", "bad"]
    text: str


def is_clear(gap: Estimate) -> bool:
    """Whether a lead is more than chance."""
    return bool(gap.mean > 2 * gap.se or np.isinf(gap.mean))


def against_baselines(result: Comparison) -> Finding:
    """For a comparison of one model, named `MODEL`, with at least one baseline."""
    others = sorted(set(result.scores) - {MODEL})
    own, changes = result.scores[MODEL]["crps"].mean, []
    for name in others:
        ratio = max(own, TINY) / max(result.scores[name]["crps"].mean, TINY)
        if abs(ratio - 1) < 0.005:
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
