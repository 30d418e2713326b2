"""Targets whose mean is proportional to an exposure: counts, and losses with a mass at zero.

A count is mixed Poisson. A loss is a frequency and a severity: whether it is zero tells the rate of
a Poisson count N of claims, and any other value is a severity times E[N | N > 0].
"""

from dataclasses import replace
from typing import Any

import numpy as np

from condflow.data.examples import Examples
from condflow.data.observations import Observations
from condflow.densities.hurdle import Hurdle
from condflow.densities.transformed_target import in_target_units
from condflow.distribution.density import Density, Rows
from condflow.ensemble.ensemble import Ensemble
from condflow.estimators.latent_rows import Observed
from condflow.numerics.arrays import Floats
from condflow.targets.axis import Axis
from condflow.targets.target import Target, TargetSpace, is_auto, targets_of
from condflow.targets.warps import Warp

# Whole numbers on no plain grid are amounts of money only if they are large and often zero.
LARGE_COUNT, MANY_ZEROS = 100, 0.05
MIN_LOSSES = 5


def settle(setting: Any, data: Observations) -> Target:
    """The kind of a target with an exposure: whole numbers from 0, or amounts with a mass at 0."""
    if len(data.names) > 1:
        raise ValueError(f"exposure needs a single target, not {list(data.names)}.")
    (stated,), counted = targets_of(setting, data.names), (data.weights > 0)[:, None]
    data.refuse(counted & (data.y < 0), "cannot have an exposure, as it is negative")
    allowed = {"lower": 0, "upper": None, "step": 1, "masses": (0,), "origin": 0}
    for field, only in allowed.items():
        if (value := getattr(stated, field)) not in ("auto", None, only):
            raise ValueError(
                "With exposure, a target is a count or a loss from 0 up, with no cap and no other "
                f"mass, so it cannot have {field}={value!r}."
            )
    y = data.y[counted]
    if not y.any():
        raise ValueError(f"Target {data.names[0]!r} is always 0, so exposure has no rate to scale.")
    is_count = stated.step == 1
    if is_auto(stated.step) and not (y % 1).any():
        is_count = y.max() <= LARGE_COUNT or np.mean(y == 0) < MANY_ZEROS
        is_count = is_count or TargetSpace.kinds(setting, data)[0].step == 1
    if not is_count and y.all():
        raise ValueError(
            f"exposure needs a count, or a loss with a mass at zero, but {data.names[0]!r} is "
            "neither whole nor ever 0. Model its ratio to the exposure instead."
        )
    if not is_count and (n_losses := np.count_nonzero(y)) < MIN_LOSSES:
        raise ValueError(
            f"With exposure, it takes {MIN_LOSSES} losses above 0 to learn their size, but "
            f"{data.names[0]!r} has {n_losses}."
        )
    if is_count:
        return Target(0, None, 1, None, 0, warp=False)
    return Target(0, None, None, [0], None, stated.warp)


def plain_space(kind: Target) -> TargetSpace:
    """Counts are modelled as they are, so their axis is the identity."""
    axis = Axis(Warp(0.0, 1.0), 1.0, np.empty(0), np.zeros(1), (-np.inf, np.inf))
    return TargetSpace((kind,), (axis,))


def counts_of(rows: Observed, kind: Target, groups: Any = None) -> Examples:
    """The rows with any weight, as counts; for a loss, as 0 or 1."""
    columns, data = rows
    kept = data.weights > 0
    data.refuse(kept[:, None] & (data.y < 0), "cannot have an exposure, as it is negative")
    if kind.step:
        data.refuse(kept[:, None] & (data.y % 1 != 0), "is off its grid of step 1")
    censored = kept[:, None] & (data.y != data.y_upper) & (bool(kind.step) | (data.y == 0))
    data.refuse(censored, "has an exposure, so only a loss above 0 may be censored, not as")
    counts = data.y[kept] if kind.step else (data.y[kept] > 0).astype(float)
    weights = data.weights[kept] / data.weights[kept].mean()
    groups = None if groups is None else groups[kept]
    return Examples(columns[kept], counts, counts, weights, groups, kept)


def severities_of(rows: Observed, claims: Floats) -> Observed:
    """Weight only for the losses, each over its expected number of claims, given that it has any.

    `claims` has the expected number for each row with any weight.
    """
    data, scales = rows.observations, np.ones(len(rows.columns))
    scales[data.weights > 0] = claims / -np.expm1(-claims)
    y, y_upper = data.y / scales[:, None], data.y_upper / scales[:, None]
    weights = data.weights * (y[:, 0] > 0)
    return Observed(rows.columns, replace(data, y=y, y_upper=y_upper, weights=weights))


def density(
    frequency: Ensemble,
    severity: Ensemble | None,
    axes: tuple[Axis, ...],
    columns: Floats,
    rows: Rows,
) -> Density:
    claims = frequency.density(columns[rows]).marginal(0)
    if severity is None:
        return claims
    amounts = in_target_units(severity.density(columns[rows]), axes)
    return Hurdle.compound(claims, amounts.marginal(0))
