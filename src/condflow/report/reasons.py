"""Why the example rows got their predictions, within a bounded amount of work."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from condflow.evaluation.evidence import Evidence
from condflow.evaluation.explanation import NoFiniteAnswer, explanation, query_for

LISTED = 4
PREDICTIONS, JOINT_PREDICTIONS = 2000, 100  # for each row; a joint row's marginal is slow
MIN_BACKGROUND, MAX_BACKGROUND = 5, 100
MAX_OVERRUN = 4  # of those budgets, for the least background


class Reason(NamedTuple):
    answer: float
    parts: list[tuple[tuple[str, ...], float]]  # a feature with its value, and what it adds


class Reasons(NamedTuple):
    what: str
    base: float
    rows: list[Reason]


def explain_rows(evidence: Evidence, rows: list[int]) -> Reasons | None:
    """Of the first target's mean, or else of its median. None if the table is too wide."""
    features = evidence.features.each
    budget = PREDICTIONS if evidence.dist.n_targets == 1 else JOINT_PREDICTIONS
    cost = 2 * max(len(features) - 1, 1)
    if MIN_BACKGROUND * cost > MAX_OVERRUN * budget:
        return None
    size = int(np.clip(budget // cost, MIN_BACKGROUND, MAX_BACKGROUND))
    shares = evidence.weights / evidence.weights.sum()
    others = np.random.default_rng(0).choice(len(evidence), size, p=shares)
    X, background = (_safe_indexing(evidence.X, np.asarray(at)) for at in (rows, others))
    for what in ("mean", "median"):
        try:
            why = explanation(evidence.model, X, background, query_for(what, 0), size, budget)
        except NoFiniteAnswer:
            continue
        reasons = []
        for row, values in zip(rows, why.values, strict=True):
            order = np.argsort(-np.abs(values), kind="stable")
            parts: list[tuple[tuple[str, ...], float]] = [
                ((features[j].name, features[j].text(features[j].values[row])), values[j])
                for j in order[:LISTED]
            ]
            if len(rest := order[LISTED:]):
                parts.append((("the other features",), values[rest].sum()))
            reasons.append(Reason(why.base_values[0] + values.sum(), parts))
        return Reasons(what, why.base_values[0], reasons)
    return None
