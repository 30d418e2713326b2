"""Scores for censored or truncated rows. Only their likelihood is a fair one."""

from typing import Any

import numpy as np

from condflow.estimators.base import log_likelihoods
from condflow.evaluation.estimates import estimate
from condflow.evaluation.evidence import MODEL
from condflow.io.dataset import Dataset


def refuse(data: Dataset, what: str) -> None:
    if data.incomplete_by:
        raise ValueError(
            f"{what} needs exact, untruncated targets, so it does not work with "
            f"--{data.incomplete_by}. `condflow evaluate` gives the likelihood."
        )


def score(model: Any, data: Dataset, heading: str) -> dict[str, Any]:
    observations = data.observations()
    losses = -log_likelihoods(model.predict_dist(data.X), observations)
    ruled_out = np.isinf(losses) & (observations.weights > 0)
    weights = observations.weights * (~ruled_out | ruled_out.all())
    nll = estimate(losses, weights, data.groups)
    verdict = ["The other scores and the verdict need exact, untruncated targets."]
    if ruled_out.any():
        verdict.append(f"The model rules out {ruled_out.sum():,} of the rows.")
    return {
        "table": [["", "NLL"], [MODEL, str(nll)]],
        "heading": heading,
        "n_rows": len(data),
        "nll": nll._asdict(),
        "verdict": verdict,
    }
