"""The rows whose outcomes the model finds least likely."""

import numpy as np

from condflow.evaluation.evidence import DRAWS, ROWS_AT_ONCE, Evidence
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices

N_SURPRISES = 10
FEW_DRAWS, SHORTLIST = 5, 200


def find_surprises(evidence: Evidence) -> tuple[Evidence, list[str]]:
    """The least likely of all rows, and the odds of each in words."""
    if evidence.dist.n_targets > 1:  # a few draws suffice to find the candidates
        evidence = evidence[np.argsort(_log_density_ratio(evidence, FEW_DRAWS))[:SHORTLIST]]
        log_rarity = _log_density_ratio(evidence, DRAWS)
    else:
        log_rarity = _log_tail(evidence)
    rows = np.argsort(log_rarity, kind="stable")[:N_SURPRISES]
    return evidence[rows], [_odds(each) for each in log_rarity[rows]]


def _log_tail(evidence: Evidence) -> Floats:
    """The log probability of an outcome at least as far out on its side."""
    log_tail = np.empty(len(evidence))
    for rows, dist in evidence.dist._parts():
        y = evidence.y[rows]
        log_density = dist.logpdf(y)
        at_least = np.logaddexp(dist.logsf(y), np.where(dist.pmf(y) > 0, log_density, -np.inf))
        nearer = np.minimum(dist.logcdf(y), at_least)
        log_tail[rows] = np.where(np.isneginf(log_density), -np.inf, nearer)
    return log_tail


def _log_density_ratio(evidence: Evidence, n_draws: int) -> Floats:
    """The outcome's log density, less that of a usual outcome for the same row."""
    parts = slices(len(evidence), ROWS_AT_ONCE)
    usual = [np.median(evidence.usual_log_density(rows, n_draws), axis=0) for rows in parts]
    return evidence.log_density - np.concatenate(usual)


def _odds(log_probability: float) -> str:
    if np.isneginf(log_probability):
        return "ruled out"
    if log_probability < np.log(1e-9):
        return "under 1 in a billion"
    return f"1 in {float(f'{np.exp(-min(log_probability, 0)):.2g}'):,.0f}"
