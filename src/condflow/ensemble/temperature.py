"""The temperature: a factor on the standard deviation of a network's Gaussian base.

Networks grow overconfident long before their locations stop improving. So each is validated at
every temperature of a grid, and counts with the best.
"""

import numpy as np

from condflow.numerics.arrays import Floats, logsumexp

LOG_TEMPERATURES = np.array([-0.3, -0.2, -0.12, -0.06, 0.0, 0.06, 0.12, 0.2, 0.3, 0.45, 0.7])
COOLINGS = np.linspace(0.0, 0.3, 16)  # what a mixture may take off its parts' log temperatures
CHANCE, MAX_OFFSET = 3.0, 10.0  # standard errors of a target's offset, and the most log variance
TYPICAL_RANGE = (-0.12, 0.45)  # of the log temperature that offsets count from: within the grid
AVERAGED_AWAY = 0.65  # the share of a log temperature that very many members would not need


def scores_at(row_scores: Floats, log_temperature: float) -> Floats:
    """The rows' log likelihoods, interpolated between those at `LOG_TEMPERATURES`."""
    position = np.interp(log_temperature, LOG_TEMPERATURES, np.arange(len(LOG_TEMPERATURES)))
    below = min(int(position), len(LOG_TEMPERATURES) - 2)
    low, high = row_scores[below : below + 2]
    return low + (position - below) * (high - low)


def target_offsets(variances: Floats, n_rows: int) -> Floats:
    """How far each target's log temperature should lie from the typical one, beyond chance.

    Where one target follows exactly from the others, its direction keeps sharpening while theirs
    overfit, and no one temperature suits both.
    """
    offsets = np.nan_to_num(np.log(variances).clip(-MAX_OFFSET, MAX_OFFSET) / 2)
    offsets -= np.clip(np.median(offsets), *TYPICAL_RANGE)
    # An offset that counts is taken whole: any rest would pull on the common temperature.
    return np.where(np.abs(offsets) > CHANCE / np.sqrt(2 * n_rows), offsets, 0.0)


def best_cooling(parts: list[tuple[Floats, float]], weights: Floats, row_weights: Floats) -> float:
    """For a mixture of parts, each given by its row scores and its log temperature.

    A mixture is wider than its parts, by as much as they disagree: this takes that back.
    """
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights)[:, None]
    totals = [
        logsumexp(log_weights + [scores_at(scores, at - cooling) for scores, at in parts])
        for cooling in COOLINGS
    ]
    return float(COOLINGS[np.argmax(totals @ row_weights)])


def for_average(log_temperature: Floats | float, n_members: int) -> Floats:
    """Held-out rows see one member's error, but part of that cancels in the members' average."""
    return log_temperature - AVERAGED_AWAY * (1 - 1 / n_members) * np.maximum(log_temperature, 0.0)
