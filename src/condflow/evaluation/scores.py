"""Scores of a `Distribution` against what happened.

Each is a mean over the rows, weighted by `sample_weight`; `per_row=True` gives the rows' own
values. With several targets, a score that is not joint has one entry for each target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from condflow.data.observations import read_observations
from condflow.distribution.broadcasting import numbers
from condflow.distribution.distribution import Distribution, Seed
from condflow.estimators.base import predict_dist
from condflow.evaluation.divergences import expect_log_densities
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices

Weights = ArrayLike | None
_DRAWS_AT_ONCE = 2**19


def nll(
    dist: Distribution,
    y: Any,
    *,
    y_upper: Any = None,
    sample_weight: Weights = None,
    per_row: bool = False,
) -> Any:
    """The negative log likelihood: of a probability for a mass or a censored row."""
    y, y_upper, weights = read_targets(dist, y, sample_weight, y_upper)
    return _mean(-dist.log_likelihood(y, y_upper), weights, per_row)


def crps(
    dist: Distribution, y: Any, *, sample_weight: Weights = None, per_row: bool = False
) -> Any:
    """The continuous ranked probability score, in the target's units."""
    y, _, weights = read_targets(dist, y, sample_weight)
    return _mean(dist.crps(y), weights, per_row)


def energy_score(
    dist: Distribution,
    y: Any,
    *,
    n_samples: int = 1000,
    random_state: Seed = 0,
    sample_weight: Weights = None,
    per_row: bool = False,
) -> Any:
    """E|Y - y| - E|Y - Y'| / 2 in Euclidean distance, from draws. For one target, the CRPS."""
    if dist.n_targets == 1:
        return crps(dist, y, sample_weight=sample_weight, per_row=per_row)
    if n_samples < 2:
        raise ValueError(f"n_samples must be at least 2, not {n_samples}.")
    y, _, weights = read_targets(dist, y, sample_weight)
    rng, scores = np.random.default_rng(random_state), np.empty(len(y))
    for rows in slices(len(y), _DRAWS_AT_ONCE // n_samples):
        draws = dist[rows].sample(n_samples, random_state=rng)
        miss = np.linalg.norm(draws - y[rows], axis=-1)
        spread = np.linalg.norm(draws - np.roll(draws, 1, 0), axis=-1)
        scores[rows] = (miss - spread / 2).mean(axis=0)
    return _mean(scores, weights, per_row)


def cde_loss(
    dist: Distribution, y: Any, *, sample_weight: Weights = None, per_row: bool = False
) -> Any:
    """The integral of p^2, less 2 p(y): the density's squared error, up to a constant.

    Masses are summed, so that on a grid this is the Brier score less 1.
    """
    y, _, weights = read_targets(dist, y, sample_weight)
    square = expect_log_densities(lambda _, log_density: np.exp(log_density), dist)
    return _mean(square - 2 * dist.pdf(y), weights, per_row)


def pinball_loss(
    dist: Distribution,
    y: Any,
    quantiles: ArrayLike = 0.5,
    *,
    sample_weight: Weights = None,
    per_row: bool = False,
) -> Any:
    """The quantile loss at one level, or at each of several."""
    y, _, weights = read_targets(dist, y, sample_weight)
    levels = _levels(dist, quantiles)
    losses = pinball(y - dist.ppf(levels), levels)
    return _mean(np.moveaxis(losses, np.ndim(quantiles), 0), weights, per_row)


def coverage(
    dist: Distribution,
    y: Any,
    level: ArrayLike = 0.9,
    *,
    sample_weight: Weights = None,
    per_row: bool = False,
) -> Any:
    """The share of rows in the central interval, ends included: masses put it above the level."""
    y, _, weights = read_targets(dist, y, sample_weight)
    lower, upper = dist.interval(_levels(dist, level))
    return _mean(np.moveaxis(inside(y, lower, upper), np.ndim(level), 0), weights, per_row)


def interval_width(
    dist: Distribution,
    level: ArrayLike = 0.9,
    *,
    sample_weight: Weights = None,
    per_row: bool = False,
) -> Any:
    """The length of the central interval."""
    weights = read_observations(np.zeros(len(dist)), sample_weight=sample_weight).weights
    lower, upper = dist.interval(_levels(dist, level))
    return _mean(np.moveaxis(upper - lower, np.ndim(level), 0), weights, per_row)


def pit(dist: Distribution, y: Any, *, random_state: Seed = 0) -> Floats:
    """Each row's CDF at y, randomised at a mass: uniform if the model is calibrated."""
    return dist.pit(read_targets(dist, y)[0], random_state)


LOSSES: dict[str, Callable[..., Any]] = {
    loss.__name__: loss for loss in (nll, crps, energy_score, cde_loss, pinball_loss)
}


@dataclass(frozen=True)
class _Scorer:
    loss: str
    settings: dict[str, Any]

    def __call__(
        self, model: Any, X: Any, y: Any, sample_weight: Weights = None, **routed: Any
    ) -> float:
        dist = predict_dist(model, X)
        loss = LOSSES[self.loss](dist, y, sample_weight=sample_weight, **routed, **self.settings)
        return -float(np.mean(loss))

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this of each scorer in a dict, when a search has row weights."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """scikit-learn asks for this instead when its metadata routing is enabled."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        # For another loss, scikit-learn then refuses censored rows.
        request.score.add_request(param="y_upper", alias=True if self.loss == "nll" else None)
        return request


def scorer(loss: str = "nll", **settings: Any) -> Callable[..., float]:
    """A `scoring=` for scikit-learn's searches: minus the named loss, so that higher is better.

    `settings` go to the loss, as in `scorer("pinball_loss", quantiles=[0.05, 0.95])`.
    """
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}.")
    return _Scorer(loss, settings)


def read_targets(
    dist: Distribution, y: Any, sample_weight: Weights = None, y_upper: Any = None
) -> tuple[Floats, Floats, Floats]:
    """Both ends of each outcome, shaped as `dist` takes them, and the weights."""
    rows = read_observations(
        y, len(dist), y_upper=y_upper, sample_weight=sample_weight, names=dist.names
    )
    targets = 0 if dist.n_targets == 1 else slice(None)
    return rows.y[:, targets], rows.y_upper[:, targets], rows.weights


def pinball(misses: Floats, levels: Floats) -> Floats:
    return misses * (levels - (misses < 0))


def inside(y: Floats, lower: Floats, upper: Floats) -> Floats:
    """1 or 0. The slack keeps 0.1 + 0.2 inside an interval that ends at a grid's 0.3."""
    slack = 4 * np.spacing(np.abs(y))
    return ((lower - slack <= y) & (y <= upper + slack)).astype(float)


def _levels(dist: Distribution, levels: ArrayLike) -> Floats:
    """With axes added for the rows and the targets."""
    return np.expand_dims(numbers(levels, "levels"), -1 if dist.n_targets == 1 else (-1, -2))


def _mean(values: Floats, weights: Floats, per_row: bool) -> Any:
    if per_row:
        return values
    counted = weights > 0  # a row without weight may score infinity
    mean = np.average(values[counted], axis=0, weights=weights[counted])
    return mean if np.ndim(mean) else float(mean)
