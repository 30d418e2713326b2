"""Marginal calibration: averaged over its training rows, a model should predict their targets.

The average likelihood hardly sees rare events and tails. So after training, the latent axis is
bent, in the same way for all rows, until the average prediction gives each mass its share, agrees
with the data's quantiles within chance, and has the tails that extreme value theory finds. The term
is from Gneiting, Balabdaoui and Raftery (2007), "Probabilistic forecasts, calibration and
sharpness".
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
from condflow.distribution.density import Density
from condflow.ensemble.balance import balanced, mean_excess
from condflow.ensemble.conditional_tail import ConditionalTail
from condflow.ensemble.marginal import Marginal
from condflow.numerics.arrays import Floats, Index
from condflow.targets.axis import Axis
from condflow.targets.warps import MonotoneSpline

MIN_ROWS = 50
KNOT_RATIO = 3.0  # of the rows beyond one knot to those beyond the next
MIN_SPACING, WIDE_GAP = 0.05, 0.5  # between knots, and between values that both get one
COMMON_SHARE = 0.05  # of the rows, from which a value of a grid gets knots of its own
CHANCE = 1.0  # standard errors by which the average prediction may differ from the data
ATTEMPTS = ((CHANCE, 0.015), (20.0, 0.05))  # those errors, and the nats a row that each may cost
EMPTY, NEGLIGIBLE = 0.2, 1e-6  # the fewest rows expected between two knots, and beyond them all
JOINT_ROWS, JOINT_DRAWS = 2000, 25  # for each row


def calibrate(
    axes: tuple[Axis, ...], train: Examples, predict: Callable[[Index], Density], sampled: bool
) -> tuple[Axis, ...]:
    """`predict` gives training rows' latent density. If `sampled`, the model saw more rows."""
    if len(train) < MIN_ROWS:
        return axes
    with np.errstate(all="ignore"):
        if len(axes) > 1:
            return _calibrate_masses(axes, train, predict)
        if axes[0].is_linear and np.isfinite(train.upper - train.lower).all():
            return (_shifted(axes[0], Marginal.of(axes[0], train, predict)),)
        return (_harmless(axes[0], Marginal.of(axes[0], train, predict), sampled),)


def _harmless(axis: Axis, marginal: Marginal, sampled: bool) -> Axis:
    """A move that suits the wide rows can throw narrow ones off their targets: then do less."""
    before = marginal.log_likelihood(None)
    for errors, max_loss in ATTEMPTS:
        calibrated = _calibrate_axis(axis, marginal, sampled, errors)
        if marginal.log_likelihood(calibrated.calibration) > before - max_loss:
            return calibrated
    return axis


def _shifted(axis: Axis, marginal: Marginal) -> Axis:
    """A linear axis needs no more than the right mean, and its queries are quicker without more."""
    mean = float(marginal.shares @ marginal.predicted.mean())
    excess = mean_excess(mean, marginal.lower, marginal.shares)
    return replace(axis, offsets=axis.offsets + excess)


def _calibrate_axis(axis: Axis, marginal: Marginal, sampled: bool, errors: float) -> Axis:
    """`errors` takes the place of `CHANCE` on a side that has no Pareto tail."""
    edges, n = axis.mass_edges, marginal.counts.sum()
    if not len(knots := _knots(edges, marginal)):
        return axis
    by_row = marginal.cdf_by_row(knots[:, None])
    observed, expected = marginal.observed_cdf(knots, by_row), by_row @ marginal.shares
    tails = [tail for side in (-1, 1) if (tail := ConditionalTail.fit(axis, marginal, side))]
    expected += sum(tail.change_in_cdf(knots, by_row) for tail in tails)

    # Chance is counted from the nearer end. It is less where the model is sure of each row.
    upper_half = observed > 0.5
    beyond = np.where(upper_half[:, None], 1 - by_row, by_row)
    chance = np.sqrt(
        np.fmin((by_row * (1 - by_row)) @ marginal.shares / (beyond @ marginal.shares), 1)
    )
    root = np.sqrt(n * np.where(upper_half, 1 - observed, observed).clip(min=0))
    chance[np.isin(knots, edges) & (root > 0) & (not sampled)] = 0.0
    in_tail = np.isin(np.where(upper_half, 1, -1), [tail.side for tail in tails])
    chance *= np.where(in_tail, CHANCE, errors)
    limits = np.maximum(root + np.outer([-1, 1], chance / 2), 0.0) ** 2 / n
    wanted = _increasing(np.clip(expected, *np.where(upper_half, 1 - limits[::-1], limits)), n)

    indices = [np.inf, np.inf]
    for tail in tails:
        end = 0 if tail.side < 0 else -1
        axis, far, far_wanted = tail.continued(axis, knots[end], expected[end], wanted[end])
        place = 0 if tail.side < 0 else len(knots)
        knots, wanted = np.insert(knots, place, far), np.insert(wanted, place, far_wanted)
        indices[end] = 1 / float(tail.pareto.shape)
    table = marginal.tabulated(wanted, knots)

    def calibrated(cdf: Floats) -> Axis:
        spline = _spline(knots, table.quantiles(cdf), np.isfinite(indices))
        return replace(axis, calibration=spline, tail_indices=(indices[0], indices[1]))

    # The rows' mean is no guide if some are censored or unseen, or if it has no variance.
    if marginal.exact.all() and not sampled and min(indices) > 2:
        wanted = balanced(axis, marginal, knots, wanted, lambda cdf: table.mean(calibrated(cdf)))
    return calibrated(wanted)


def _knots(edges: Floats, marginal: Marginal) -> Floats:
    """The masses' edges, and observed values that lie ever closer together toward both ends."""
    rows = np.flatnonzero(marginal.exact & ~marginal.on_mass)
    lower, upper, counts = marginal.lower[rows], marginal.upper[rows], marginal.counts[rows]
    knots = list(edges)
    if len(rows):
        total, gaps = counts.sum(), np.flatnonzero(lower[1:] - upper[:-1] > WIDE_GAP)
        ranks = KNOT_RATIO ** np.arange(np.log(max(total / 2, 1)) / np.log(KNOT_RATIO)) - 0.5
        ranks = np.concatenate([np.column_stack([ranks, total - ranks]).ravel(), [total / 2]])
        chosen = np.searchsorted(np.cumsum(counts), ranks).clip(max=len(rows) - 1)
        values = np.where(ranks < total / 2, lower[chosen], upper[chosen])
        cells, codes = np.unique(np.stack([lower, upper], axis=1), axis=0, return_inverse=True)
        common = cells[np.bincount(codes, counts) > COMMON_SHARE * marginal.counts.sum()].ravel()
        for value in (lower[0], upper[-1], *common, *upper[gaps], *lower[gaps + 1], *values):
            if np.abs(np.subtract(knots, value)).min(initial=np.inf) > MIN_SPACING:
                knots.append(value)
    return np.sort(knots)


def _increasing(cdf: Floats, n_rows: float) -> Floats:
    """With some probability between each two knots, so that no value becomes impossible."""
    least = np.pad(np.full(len(cdf) - 1, EMPTY), 1, constant_values=NEGLIGIBLE) / n_rows
    totals = np.cumsum(np.maximum(np.diff(cdf, prepend=0.0, append=1.0), least))
    return totals[:-1] / totals[-1]


def _spline(inputs: Floats, outputs: Floats, has_tail: np.ndarray) -> MonotoneSpline | None:
    """Beyond its knots it is a shift, except on a side whose tail it has set."""
    rising = np.diff(np.maximum.accumulate(outputs), prepend=-np.inf) > 0
    inputs, outputs = inputs[rising], outputs[rising]
    if not (np.isfinite(outputs).all() and len(outputs)):
        return None
    if len(inputs) == 1:
        return MonotoneSpline(inputs[0] + np.arange(2), outputs[0] + np.arange(2), np.ones(2))
    secants = np.diff(outputs) / np.diff(inputs)
    first, last = np.where(has_tail, secants[[0, -1]], 1.0)
    inner = 2 / (1 / secants[:-1] + 1 / secants[1:])
    return MonotoneSpline(inputs, outputs, np.array([first, *inner, last]))


def _calibrate_masses(
    axes: tuple[Axis, ...], train: Examples, predict: Callable[[Index], Density]
) -> tuple[Axis, ...]:
    """Several targets have no CDF in closed form, so draws serve, which say little of tails."""
    if not any(len(axis.masses) for axis in axes):
        return axes
    rows = np.arange(len(train))[subsample(len(train), JOINT_ROWS)]
    rng, density = np.random.default_rng(0), predict(rows)
    uniforms = rng.random((JOINT_DRAWS * JOINT_ROWS // len(rows), len(rows), len(axes) + 1))
    draws = np.concatenate([density.draw(part) for part in np.array_split(uniforms, JOINT_DRAWS)])
    weights, calibrated = np.tile(train.weights[rows], len(draws)), []
    for j, axis in enumerate(axes):
        edges = axis.mass_edges
        observed = np.array(
            [np.average(train.points[:, j] < e, weights=train.weights) for e in edges]
        )
        if (inside := (observed > 0) & (observed < 1)).any():
            wanted = _increasing(observed[inside], len(train))
            at = np.quantile(draws[..., j].ravel(), wanted, weights=weights, method="inverted_cdf")
            axis = replace(axis, calibration=_spline(edges[inside], at, np.zeros(2, bool)))
        calibrated.append(axis)
    return tuple(calibrated)
