"""Intervals and regions whose coverage holds however wrong the model is."""

import math
from fractions import Fraction
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from condflow.data.observations import read_labels, read_observations
from condflow.data.values import as_moment
from condflow.distribution.distribution import Distribution
from condflow.distribution.regions import Region
from condflow.estimators.base import predict_dist
from condflow.numerics.arrays import Floats
from condflow.persistence import model_file
from condflow.persistence.registry import stored

_SLACK = 1e-7  # keeps a tie with the threshold inside, through the rounding of a root search
_SMALLEST_TAIL = 1e-300


@stored("Conformal")
class Conformal:
    """Split conformal prediction around a fitted model, pipeline or search.

    If the calibration rows and a new row are exchangeable, and the model saw none of them, the
    new row is covered with a probability of at least `coverage`.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Score the calibration rows. With `groups`, the guarantee can be had for each group."""
        dist = predict_dist(self.model, X)
        observed = read_observations(y, len(dist), names=dist.names).y
        tails = [_log_tail(part, observed[:, j]) for j, part in enumerate(_marginals(dist))]
        self.log_tails_ = np.min(tails, axis=0)
        self.log_densities_ = dist.logpdf(observed[:, 0] if dist.n_targets == 1 else observed)
        self.groups_ = None if groups is None else _rows_by_label(groups, len(dist))
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9, *, groups: Any = None) -> Floats:
        """A central interval of the model's, at the level that calibration calls for.

        Shape (n, 2), or (n, 2, d): a box that covers all d targets at once.
        """
        dist = self._predict_dist(X)
        tail = np.exp(self._thresholds(self.log_tails_, coverage, groups, len(dist))).clip(max=0.5)
        # Where too many calibration rows were impossible to the model, only everything is safe.
        unbounded = (tail < _SMALLEST_TAIL)[:, None]
        tail = tail.clip(min=_SMALLEST_TAIL)
        intervals = [
            np.where(unbounded, [-np.inf, np.inf], np.column_stack([one.ppf(tail), one.isf(tail)]))
            for one in _marginals(dist)
        ]
        return intervals[0] if dist.n_targets == 1 else np.stack(intervals, axis=-1)

    def predict_region(self, X: Any, coverage: float = 0.9, *, groups: Any = None) -> Region:
        """The values whose density is above a calibrated threshold; joint for several targets."""
        dist = self._predict_dist(X)
        return dist.region_above(self._thresholds(self.log_densities_, coverage, groups, len(dist)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the calibration and its condflow model to one file, which `condflow.load` reads."""
        self._check_fitted()
        model_file.write(self, path)

    def __repr__(self) -> str:
        return f"Conformal({self.model!r})"

    def _check_fitted(self) -> None:
        if not hasattr(self, "log_tails_"):
            raise NotFittedError("Call fit(X_cal, y_cal) first, on rows the model has not seen.")

    def _predict_dist(self, X: Any) -> Distribution:
        self._check_fitted()
        return predict_dist(self.model, X)

    def _thresholds(self, scores: Floats, coverage: float, groups: Any, n_rows: int) -> Floats:
        """For each new row, the least score that still conforms."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage}.")
        if groups is None:
            return np.full(n_rows, _threshold(scores, coverage, "there are"))
        if self.groups_ is None:
            raise ValueError("Coverage for each group needs `groups` in fit too.")
        thresholds = np.empty(n_rows)
        # A date is the same group in any unit and spelling.
        known = {as_moment(label) or label: rows for label, rows in self.groups_.items()}
        known |= self.groups_
        for label, rows in _rows_by_label(groups, n_rows).items():
            own = scores[known.get(label, known.get(as_moment(label), []))]
            thresholds[rows] = _threshold(own, coverage, f"group {label!r} has")
        return thresholds


def _rows_by_label(groups: Any, n_rows: int) -> dict[Any, np.ndarray]:
    labels = read_labels(groups, n_rows)
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def _marginals(dist: Distribution) -> list[Distribution]:
    return [dist.marginal(j) for j in range(dist.n_targets)]


def _log_tail(dist: Distribution, y: Floats) -> Floats:
    """log min(P(Y <= y), P(Y >= y)): the level at which a central interval just reaches y."""
    return np.minimum(dist.logcdf(y), dist.log_likelihood(y, np.inf))


def _threshold(scores: Floats, coverage: float, holder: str) -> float:
    # As a fraction, 0.9 is nine tenths and not a hair more.
    level = Fraction(float(coverage)).limit_denominator(10**12)
    rank = math.ceil((len(scores) + 1) * level)
    if rank > len(scores):
        raise ValueError(
            f"A coverage of {coverage:.10g} needs at least {math.ceil(level / (1 - level))} "
            f"calibration rows, but {holder} {len(scores)}."
        )
    return float(np.sort(scores)[len(scores) - rank]) - _SLACK
