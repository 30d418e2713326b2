"""What all estimators share: reading the table, the queries, and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from condflow.data.examples import Examples
from condflow.data.observations import Observations, read_observations
from condflow.data.schema import Schema
from condflow.data.truncation import for_validation, truncated
from condflow.data.validation_set import check_same_scale
from condflow.densities.transformed_target import in_target_units
from condflow.distribution.broadcasting import numbers
from condflow.distribution.density import Density, Rows
from condflow.distribution.distribution import Distribution
from condflow.estimators.feature_errors import average_over_errors, read_errors, through_table
from condflow.estimators.latent_rows import Observed, is_truncated, on_latent_axes
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.features.novelty import Novelty
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.parallel import slices, spread
from condflow.persistence import model_file
from condflow.targets.target import TargetSpace

NOVELTY_CELLS = 2**18  # of encoded rows at once


class DensityEstimator(RegressorMixin, BaseEstimator, ABC):
    """Predicts p(y | x). A subclass sees only numbers, with the targets on a standard scale."""

    target: Any
    schema_: Schema
    target_space_: TargetSpace
    target_names_: tuple[str, ...]
    n_features_in_: int
    novelty_: Novelty
    exposure_: int

    @abstractmethod
    def _fit(self, train: Examples, validation: Examples | None) -> None:
        """Store the fitted state, as records and arrays, in attributes that end in `_`."""

    @abstractmethod
    def _conditional(self) -> Callable[[Floats], Density]:
        """The fitted map from a chunk of `schema_.read(X)` to the density on the standard scale.

        It must not refer to the estimator, which may be fitted again while a distribution lives.
        """

    @abstractmethod
    def _floats_per_row(self) -> int:
        """About how many numbers the density of one row holds, which sets the size of a chunk."""

    def _check_rows(self, count: int) -> None:
        """Refuse this many training rows with any weight, if they are past a limit."""

    def _splits_freely(self) -> bool:
        """Whether it deals rows to folds at random, so that it matters how they are aggregated."""
        return False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        y_upper: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | None = None,
        y_upper_val: Any = None,
        truncation: Any = None,
        truncation_val: Any = None,
    ) -> Self:
        """Learn p(y | x) from arrays, or pandas or Polars data.

        Parameters
        ----------
        X : table of n rows
        y : array of shape (n,), or (n, d) for several targets
        sample_weight : array of shape (n,), optional
        groups : array of shape (n,), optional
            Rows of one group stay on one side of every automatic split.
        y_upper : array of shape (n,), optional
            Censoring: a row's target is only known to lie in [y, y_upper].
        truncation : pair (low, high), or table of shape (n, 2), optional
            A row is in the data only because low < y < high. Each limit is a number, an array of
            shape (n,), or None. Predictions are for y without these limits. For networks only.
        X_val, y_val, sample_weight_val, y_upper_val, truncation_val : optional
            A validation set, which decides in place of held-out rows. Limits that are plain numbers
            also hold for it, unless `truncation_val` gives others.

        Returns
        -------
        self
        """
        schema = Schema.infer(X)
        columns = schema.read(X)
        observations = read_observations(
            y, len(columns), y_upper=y_upper, sample_weight=sample_weight
        )
        if (np.isinf([observations.y, observations.y_upper]).all(axis=1)).any():
            raise ValueError("Every row is censored on the same side, so no scale can be learned.")
        self._check_rows(int(np.count_nonzero(observations.weights)))
        rows, held = Observed(columns, truncated(observations, truncation)), None
        others = sample_weight_val, y_upper_val, truncation_val
        if X_val is not None and y_val is not None:
            check_same_scale(schema, rows.columns, columns := schema.read(X_val))
            held_out = read_observations(
                y_val,
                len(columns),
                y_upper=y_upper_val,
                sample_weight=sample_weight_val,
                names=observations.names,
            )
            limits = for_validation(truncation, truncation_val)
            held = Observed(columns, truncated(held_out, limits, "truncation_val"))
        elif any(part is not None for part in (X_val, y_val, *others)):
            raise ValueError("A validation set needs both X_val and y_val.")
        self._check_request(schema, rows, held)
        return self._fit_rows(schema, rows, groups, held)

    def _check_request(self, schema: Schema, rows: Observed, held: Observed | None) -> None:
        """Refuse what this estimator cannot learn from."""
        if is_truncated(rows, held):
            raise ValueError(
                f"{type(self).__name__} cannot learn from rows with truncation. Use a network."
            )

    def _fit_rows(self, schema: Schema, rows: Observed, groups: Any, held: Observed | None) -> Self:
        spread_out = groups is None and self._splits_freely()
        space, train, validation = on_latent_axes(
            self.target, schema, rows, groups, held, spread_out
        )
        with self._draft(schema, space, rows.observations.names) as draft:
            draft._fit(train, validation)
            if not hasattr(draft, "novelty_"):
                draft.novelty_ = Novelty.fit(
                    Encoder.fit(schema, train.columns, train.weights), train.columns
                )
        return self

    @contextmanager
    def _draft(self, schema: Schema, space: TargetSpace, names: tuple[str, ...]) -> Iterator[Self]:
        """A copy to fit, so that a failed or interrupted fit leaves this estimator as it was."""
        draft = copy(self)
        for name in [name for name in vars(draft) if model_file.is_fitted_state(name)]:
            delattr(draft, name)
        draft.schema_, draft.target_space_, draft.target_names_ = schema, space, names
        draft.n_features_in_ = len(schema.columns)
        yield draft
        self.__dict__ = dict(vars(draft))

    @property
    def target_(self) -> Any:
        """The kind of target that was stated or found: a `Target`, or a tuple for several."""
        targets = self.target_space_.targets
        return targets[0] if len(targets) == 1 else targets

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.schema_.named:
            raise AttributeError("The model was fitted without column names.")
        return np.array([column.name for column in self.schema_.columns], dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        """shap sets None before it passes arrays, which are read by position in any case."""
        if names is not None:
            raise AttributeError("The names of the features are set by fit.")

    def predict_dist(self, X: Any, X_error: Any = None) -> Distribution:
        """One distribution for each row of X.

        Parameters
        ----------
        X : array or data frame
        X_error : number, array, dict or data frame, optional
            Standard deviations of independent Gaussian errors in the features, beyond those that
            the training rows had: one for all numeric columns, an array of shape (p,) or (n, p),
            or by column name. A date's is in days. Predictions are averaged over these errors.

        Examples
        --------
        >>> from condflow import NeighborKDE
        >>> x = np.linspace(0, 10, 500)
        >>> model = NeighborKDE().fit({"x": x}, 2 * x + 0.1 * np.sin(99 * x))
        >>> model.predict_dist({"x": 5.0}, X_error={"x": 1.0}).std().round(1)
        array([2.])
        """
        check_is_fitted(self)
        columns = self.schema_.read(X)
        if X_error is None:
            return self._predict_columns(columns)
        errors = read_errors(X_error, self.schema_, columns)
        if hasattr(self, "exposure_") and errors[:, self.exposure_].any():
            raise ValueError(
                "X_error cannot apply to the exposure. Name the columns that have one."
            )
        return average_over_errors(partial(_perturbed, copy(self)), columns, errors)

    def _predict_columns(self, columns: Floats) -> Distribution:
        """`predict_dist`, for rows of `schema_.read(X)`."""
        return Distribution(
            self._densities(columns),
            len(columns),
            names=self.target_names_,
            floats_per_row=self._floats_per_row(),
            uncensored=self.target_space_.axes[0].uncensored,
        )

    def _densities(self, columns: Floats) -> Callable[[Rows], Density]:
        """From some of these rows to their density, in the target's units."""
        return partial(_density, self._conditional(), self.target_space_, columns)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of each row's distribution.

        Parameters
        ----------
        X : array or data frame
        return_std : bool
            Give a pair: the means and the standard deviations, each of shape (n,) or (n, d).

        Examples
        --------
        >>> from condflow import NeighborKDE, simulators
        >>> X, y = simulators.Econ().sample(200, random_state=0)
        >>> mean, std = NeighborKDE().fit(X, y).predict(X[:3], return_std=True)
        >>> mean.shape, std.shape
        ((3,), (3,))
        """
        dist = self.predict_dist(X)
        if not return_std:
            return dist.mean()
        return tuple(dist._mean_and_std()) if dist.n_targets == 1 else (dist.mean(), dist.std())

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """Shape (n, q), or (n, q, d) for several targets."""
        dist = self.predict_dist(X)
        levels = numbers(quantiles, "quantiles").reshape(-1, 1)
        return np.swapaxes(dist.ppf(levels if dist.n_targets == 1 else levels[..., None]), 0, 1)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """The central interval: shape (n, 2), or (n, 2, d) for several targets."""
        return np.stack(self.predict_dist(X).interval(coverage), axis=1)

    def novelty(self, X: Any) -> Floats:
        """How unlike the training rows each row is.

        It is about uniform on rows like those, and near 1 on unfamiliar ones: far from every
        training row, well outside a column's range, with a new level, or with a gap where training
        had hardly any.

        Parameters
        ----------
        X : table of n rows
            As for `predict`.

        Returns
        -------
        ndarray of shape (n,)
            Numbers from 0 to 1.

        Examples
        --------
        >>> import numpy as np
        >>> from condflow import NeighborKDE
        >>> X = np.linspace(-1, 1, 50)[:, None]
        >>> NeighborKDE().fit(X, X[:, 0] ** 2).novelty([[0.5], [9.0]]).round(1)
        array([0.5, 1. ])
        """
        check_is_fitted(self)
        if not hasattr(self, "novelty_"):
            raise ValueError("This model was saved before novelty was measured. Fit it again.")
        columns = self.schema_.read(X)
        blocks = slices(len(columns), NOVELTY_CELLS // max(self.novelty_.encoder.width, 1))
        return np.concatenate(
            spread(lambda rows: self.novelty_.of(columns[rows], self._learners()), blocks)
        )

    def _learners(self) -> BaseLearners | None:
        """The base learners, if the model has ones that measure distances."""
        return None

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        y_upper: Any = None,
        truncation: Any = None,
    ) -> float:
        """The mean log likelihood, in the target's own units. Higher is better.

        The arguments are those of `fit`. A truncated row's likelihood is divided by its chance of
        lying between its limits.
        """
        dist = self.predict_dist(X)
        observations = read_observations(
            y, len(dist), y_upper=y_upper, sample_weight=sample_weight, names=self.target_names_
        )
        scores = log_likelihoods(dist, truncated(observations, truncation))
        counted = observations.weights > 0
        return float(np.average(scores[counted], weights=observations.weights[counted]))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, which `condflow.load` reads."""
        check_is_fitted(self)
        model_file.write(self, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # `score` is a log likelihood, not R squared
        return tags


def _density(
    conditional: Callable[[Floats], Density], space: TargetSpace, columns: Floats, rows: Rows
) -> Density:
    return in_target_units(conditional(columns[rows]), space.axes)


def log_likelihoods(dist: Distribution, observations: Observations) -> Floats:
    """Of each row, given that it was observed at all."""
    ends = [
        end[:, 0] if dist.n_targets == 1 else end for end in (observations.y, observations.y_upper)
    ]
    if observations.limits is None:
        return dist.log_likelihood(*ends)
    # The limits themselves are left out, which matters where they have a mass.
    low, high = observations.limits.T
    first = dist._chunks.first
    with np.errstate(invalid="ignore"):
        low = np.where(first.has_mass(low), low + first.step / 2, low)
        high = np.where(first.has_mass(high), high - first.step / 2, high)
    low, high = np.nextafter([low, high], np.where(np.isinf([low, high]), [low, high], [high, low]))
    inside = np.where(ends[0] < ends[1], np.clip(ends, low, high), ends)
    return dist.log_likelihood(*inside) - dist.log_likelihood(low, high)


def _perturbed(model: DensityEstimator, columns: Floats, rows: Index) -> Distribution:
    return model._predict_columns(columns)


def predict_dist(model: Any, X: Any, X_error: Any = None) -> Distribution:
    """`model.predict_dist(X, X_error)`, also through a `Pipeline` or a fitted search.

    The errors belong to X's own columns, before any step transforms them.
    """
    if X_error is not None:
        model = getattr(model, "best_estimator_", model)
        if isinstance(model, DensityEstimator):
            return model.predict_dist(X, X_error)
        # A copy, since the model may be fitted again while the distribution lives.
        return through_table(partial(predict_dist, deepcopy(model)), X, X_error)
    if hasattr(model, "predict_dist"):
        return model.predict_dist(X)
    if hasattr(model, "best_estimator_"):
        return predict_dist(model.best_estimator_, X)
    if hasattr(model, "steps"):
        # Not `model[:-1]`, which counts as unfitted if its last step keeps no state.
        *transformers, last = (step for _, step in model.steps)
        for transformer in transformers:
            if transformer not in (None, "passthrough"):
                X = transformer.transform(X)
        return predict_dist(last, X)
    raise TypeError(
        f"{type(model).__name__} is not a condflow estimator, a Pipeline that ends in one, "
        "or a search that was fitted with refit=True."
    )
