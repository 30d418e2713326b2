"""Scores, divergences, comparisons and importance, for any `Distribution` or estimator."""

from condflow.estimators.baselines import LinearBaseline, NoFeaturesBaseline
from condflow.evaluation.comparison import Comparison, baselines, compare, compare_fitted, summarize
from condflow.evaluation.divergences import hellinger, js_divergence, kl_divergence
from condflow.evaluation.estimates import Estimate
from condflow.evaluation.explanation import Explanation, explain
from condflow.evaluation.importance import Importance, permutation_importance
from condflow.evaluation.scores import (
    cde_loss,
    coverage,
    crps,
    energy_score,
    interval_width,
    nll,
    pinball_loss,
    pit,
    scorer,
)

__all__ = [
    "Comparison",
    "Estimate",
    "Explanation",
    "Importance",
    "LinearBaseline",
    "NoFeaturesBaseline",
    "baselines",
    "cde_loss",
    "compare",
    "compare_fitted",
    "coverage",
    "crps",
    "energy_score",
    "explain",
    "hellinger",
    "interval_width",
    "js_divergence",
    "kl_divergence",
    "nll",
    "permutation_importance",
    "pinball_loss",
    "pit",
    "scorer",
    "summarize",
]
