"""Why a row got its mean, quantile or probability: Shapley values over the columns of X."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from condflow.data.arrays import record_array
from condflow.data.columns import open_table
from condflow.data.containers import as_table
from condflow.data.values import locate
from condflow.distribution.broadcasting import numbers
from condflow.distribution.distribution import Distribution
from condflow.estimators.base import DensityEstimator, predict_dist
from condflow.evaluation.features import Feature, Features
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.shapley import shapley_values

What = str | tuple[str, float] | Callable[[Distribution], Any]
SUMMARIES = ("mean", "median", "std")
AT_A_NUMBER = {"quantile": "ppf", "above": "sf", "below": "cdf"}


@dataclass(frozen=True, eq=False)
class Explanation:
    """Shapley values, under the names of `shap.Explanation`.

    Attributes
    ----------
    values : array of shape (n, p)
        What each feature adds to each row's answer.
    base_values : array of shape (n,)
        The average answer of the background rows.
    data : array of shape (n, p)
        The features as numbers: dates as days since 1970, and categories as codes.
    display_data : array of shape (n, p)
        The features as people read them.
    feature_names : list of str

    Examples
    --------
    >>> from condflow import explain
    >>> from condflow.simulators import Econ
    >>> explain(Econ(), [[1.0], [3.0]]).base_values
    array([5., 5.])
    """

    values: Floats
    base_values: Floats
    data: Floats
    display_data: np.ndarray
    feature_names: list[str]


def explain(
    model: Any,
    X: Any,
    *,
    background: Any = None,
    what: What = "mean",
    target: int | str | None = None,
    max_background: int = 100,
    evaluations: int = 4000,
    random_state: int | np.random.Generator | None = 0,
) -> Any:
    """Split each row's answer into one Shapley value for each column of X.

    A row's values and its base value add up to its answer. A column of text or of dates gets one
    value, however the model encodes it.

    Parameters
    ----------
    model : a fitted estimator, Pipeline or search
    X : array or data frame
        The rows to explain.
    background : array or data frame, optional
        The rows to compare with, such as the training rows. By default, X itself.
    what : str, tuple or callable
        "mean", "median" or "std"; `("quantile", q)`; `("above", t)` for P(y > t) or
        `("below", t)` for P(y <= t); or a function from a `Distribution` to a number for each row.
    target : int or str, optional
        Which of several targets to explain.
    max_background : int
        Of a larger background, a random sample of this many rows is used.
    evaluations : int
        About how many predictions to spend on each row, but at least 2 (p - 1) for each background
        row. The values are exact if that covers all 2 ** p coalitions for each.
    random_state : int, Generator or None
        For the sample of the background, and the orders of the features.

    Returns
    -------
    shap.Explanation if shap is installed, or else condflow.evaluation.Explanation
        Both have `values` (n, p), `base_values` (n,), `data`, `display_data` and `feature_names`.

    Examples
    --------
    >>> from condflow.simulators import Econ  # its mean is x ** 2
    >>> why = explain(Econ(), [[3.0]], background=[[1.0], [2.0]])
    >>> why.base_values, why.values
    (array([2.5]), array([[6.5]]))
    """
    found = explanation(
        model, X, background, query_for(what, target), max_background, evaluations, random_state
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # shap's own, about its dependencies
            import shap
    except ImportError:
        return found
    return shap.Explanation(**vars(found))  # shap's plots take no other class


def query_for(what: What, target: int | str | None = None) -> Callable[[Distribution], Floats]:
    """The function that gives each row's answer, and refuses one that is not finite."""
    name, *args = what if isinstance(what, tuple | list) and what else (what,)
    at_a_number = len(args) == 1 and isinstance(args[0], Real) and name in tuple(AT_A_NUMBER)
    if not (callable(what) or at_a_number or (name in SUMMARIES and not args)):
        raise ValueError(
            "what must be 'mean', 'median', 'std', ('quantile', q), ('above', t), ('below', t) "
            f"or a function of a Distribution, not {what!r}."
        )
    if name == "quantile" and not 0 < args[0] < 1:
        raise ValueError(f"A quantile's level lies between 0 and 1, as 0.95 does, not {args[0]:g}.")

    def query(dist: Distribution) -> Floats:
        if target is not None:
            dist = dist.marginal(target)
        if callable(what):
            answers = numbers(what(dist), "The answers of `what`")
        elif dist.n_targets > 1:
            raise ValueError(f"Choose the target to explain, among {', '.join(dist.names)}.")
        else:
            answers = getattr(dist, AT_A_NUMBER.get(str(name), str(name)))(*args)
        if answers.shape != (len(dist),):
            raise ValueError(
                f"`what` must give one number for each of {len(dist):,} rows, "
                f"not shape {answers.shape}."
            )
        if not np.isfinite(answers).all():
            raise NoFiniteAnswer(
                f"The {'answer' if callable(what) else name} is not finite for some rows or mixes "
                "of rows, so it cannot be split. With heavy tails, explain a quantile."
            )
        return answers

    return query


class NoFiniteAnswer(ValueError):
    """What was to be explained is infinite or undefined."""


def explanation(
    model: Any,
    X: Any,
    background: Any,
    query: Callable[[Distribution], Floats],
    max_background: int = 100,
    evaluations: int = 4000,
    random_state: int | np.random.Generator | None = 0,
    advance: Callable[[float], None] = lambda share: None,
) -> Explanation:
    """`explain`, without the seconds that importing shap takes."""
    for name, value in {"max_background": max_background, "evaluations": evaluations}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    rng = np.random.default_rng(random_state)
    model = getattr(model, "best_estimator_", model)
    mixer = _ColumnMixer(model) if isinstance(model, DensityEstimator) else _TableMixer(model)
    rows = mixer.read(X)
    if background is None and len(rows) == 1:
        raise ValueError("One row cannot be compared with itself. Give background rows.")
    try:
        others = rows if background is None else mixer.read(background)
        features = mixer.join(rows, others[np.sort(rng.permutation(len(others))[:max_background])])
    except ValueError as error:
        raise ValueError(f"In the background: {error}") from None

    table, n = np.column_stack([feature.values for feature in features]), len(rows)
    values, base = shapley_values(
        lambda sources: query(mixer.predict(sources)), table, n, evaluations, rng, advance
    )
    shown = table[:n].astype(object)
    for j, feature in enumerate(features):
        if feature.kind != "number":
            shown[:, j] = [feature.text(value) for value in table[:n, j]]
    return Explanation(values, np.full(n, base), table[:n], shown, [f.name for f in features])


class _ColumnMixer:
    """Mixes the rows of an estimator after they are read, which is faster and takes any table."""

    def __init__(self, model: DensityEstimator) -> None:
        check_is_fitted(model)
        self.model, self.read = model, model.schema_.read

    def join(self, rows: Floats, others: Floats) -> list[Feature]:
        self.table = np.concatenate([rows, others])
        pairs = zip(self.model.schema_.columns, self.table.T, strict=True)
        return [Feature.of(column.name, column, values) for column, values in pairs]

    def predict(self, sources: Index) -> Distribution:
        return self.model._predict_columns(np.take_along_axis(self.table, sources, axis=0))


class _TableMixer:
    """Mixes the cells of the user's own table, for a Pipeline or a simulator."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def read(self, X: Any) -> Any:
        X = as_table(X, getattr(self.model, "n_features_in_", None))
        open_table(X)  # refuses an empty or a lazy table
        return nw.from_native(X, eager_only=True, pass_through=True)

    def join(self, rows: Any, others: Any) -> list[Feature]:
        self.features = Features.of(self.model, _stacked(rows, others))
        return self.features.each

    def predict(self, sources: Index) -> Distribution:
        return predict_dist(self.model, self.features.mixed(sources))


def _stacked(rows: Any, others: Any) -> Any:
    """One table in X's own form. Named columns are matched by name."""
    first, second = (nw.to_native(table, pass_through=True) for table in (rows, others))
    own, given = open_table(first), open_table(second)
    if type(first) is not type(second) or own.named != given.named:
        raise ValueError("Through a Pipeline, it must be the same kind of table as X.")
    if not own.named and len(own.names) != len(given.names):
        raise ValueError(f"It has {len(given.names)} columns, and X has {len(own.names)}.")
    found = locate(own.names, given.names)
    if isinstance(first, np.ndarray) and own.named:
        pairs = zip(own.names, found, strict=True)
        return record_array(
            {k: np.concatenate([first[k], second[given.names[j]]]) for k, j in pairs}
        )
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    others = others[:, found]
    others = others.rename(dict(zip(others.columns, rows.columns, strict=True)))
    if rows.implementation.is_polars():  # whole numbers in one table may be floats in the other
        return nw.get_native_namespace(rows).concat(
            [first, others.to_native()], how="vertical_relaxed"
        )
    return nw.concat([rows, others]).to_native()
