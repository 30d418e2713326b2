"""The kernel estimators. Bandwidths and distances are in standard deviations of each column."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial, wraps
from typing import Any, ClassVar, Self

import numpy as np

from condflow.data.examples import Examples
from condflow.distribution.density import Density
from condflow.estimators.base import DensityEstimator
from condflow.estimators.settings import KERNEL_RULES, check_settings, stated
from condflow.kernels import least_squares
from condflow.kernels.kde import choose_bandwidths
from condflow.kernels.neighbors import fit_neighbors
from condflow.kernels.points import Points
from condflow.kernels.smoother import GaussianWindow, Kernels, Standardizer, smooth
from condflow.numerics.arrays import Floats
from condflow.numerics.centers import choose_centers
from condflow.persistence.registry import stored

MAX_ROWS = 200_000  # for estimators that keep a kernel for each row
MAX_CENTERS = 5000


class UncensoredEstimator(DensityEstimator):
    """Puts a kernel where a value was seen, so it cannot learn from censored rows."""

    random_state: Any

    @wraps(DensityEstimator.fit)
    def fit(self, X: Any, y: Any, *args: Any, **kwargs: Any) -> Self:
        if kwargs.get("y_upper") is not None:
            raise ValueError(
                f"{type(self).__name__} cannot learn from censored rows (y_upper). Use a network."
            )
        return super().fit(X, y, *args, **kwargs)

    def _rng(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)


@dataclass(eq=False, repr=False, kw_only=True)
class KernelEstimator(UncensoredEstimator):
    compress: bool = True
    target: Any = "auto"
    random_state: Any = 0
    _max_rows: ClassVar[float] = MAX_ROWS

    @abstractmethod
    def _kernels(self, train: Points, validation: Points | None) -> Kernels: ...

    def _check_rows(self, count: int) -> None:
        if count > self._max_rows:
            raise ValueError(
                f"{type(self).__name__} takes at most {MAX_ROWS:,} rows, not {count:,}, since each "
                "prediction visits them all. Use a sample of them, or a network."
            )

    def _fit(self, train: Examples, validation: Examples | None) -> None:
        check_settings(self.get_params(deep=False), KERNEL_RULES)
        standardizer = Standardizer.fit(self.schema_, train, self.compress)
        held_out = None if validation is None else standardizer.points(validation)
        self.kernels_ = self._kernels(standardizer.points(train), held_out)
        self.standardizer_ = standardizer

    def _conditional(self) -> Callable[[Floats], Density]:
        return partial(smooth, self.standardizer_, self.kernels_)

    def _floats_per_row(self) -> int:
        return 2 * self.kernels_.y.size + self.kernels_.x.shape[1]


@stored("ConditionalKDE")
@dataclass(eq=False, repr=False)
class ConditionalKDE(KernelEstimator):
    """A Gaussian kernel density estimate of (x, y), divided by that of x.

    Parameters
    ----------
    bandwidth : "cv_ml" (leave-one-out likelihood), "cv_ls" (leave-one-out squared error),
        "normal_reference", a number, or a pair (x, y) of numbers or of one number for each column.
    compress : whether outlying feature values are drawn in. False scales features linearly.
    target : "auto", "continuous" or a `Target`.
    random_state : picks the rows that a search scores, when there are too many to score all.

    Attributes
    ----------
    bandwidth_ : the pair of arrays that was used.
    """

    bandwidth: Any = "cv_ml"

    def _kernels(self, train: Points, validation: Points | None) -> Kernels:
        widths = _joint_bandwidths(self.bandwidth, train, ("cv_ml", "cv_ls", "normal_reference"))
        if widths is None:
            widths = choose_bandwidths(self.bandwidth, train, validation, self._rng())
        self.bandwidth_ = x, y = tuple(np.split(widths, [train.x.shape[1]]))
        return Kernels(train.x, train.y, np.log(train.weights), GaussianWindow(x), y)


@stored("NeighborKDE")
@dataclass(eq=False, repr=False)
class NeighborKDE(KernelEstimator):
    """A kernel density estimate over the targets of the rows near x.

    Parameters
    ----------
    epsilon : the radius of a neighbourhood, as the root mean square over the encoded features.
    bandwidth : for the targets: "cv_ml", "normal_reference", a number, or one for each target.
    min_neighbors : a neighbourhood with fewer rows is topped up with the nearest.
    weighted : whether nearer rows count for more: e^2 times as much at the centre as at the rim.
    compress, target, random_state : as for `ConditionalKDE`.

    Attributes
    ----------
    epsilon_, bandwidth_, min_neighbors_ : what was used. "auto" goes by leave-one-out likelihood.
    """

    epsilon: float | str = "auto"
    _: KW_ONLY
    bandwidth: Any = "cv_ml"
    min_neighbors: int | str = "auto"
    weighted: bool = True

    def _kernels(self, train: Points, validation: Points | None) -> Kernels:
        bandwidth = self.bandwidth
        if not _is_rule("bandwidth", bandwidth, ("cv_ml", "normal_reference")):
            bandwidth = _positive("bandwidth", bandwidth, train.y.shape[1])
        kernels = fit_neighbors(
            train,
            validation,
            bandwidth=bandwidth,
            epsilon=stated(self.epsilon, float),
            min_neighbors=stated(self.min_neighbors, int),
            weighted=bool(self.weighted),
            rng=self._rng(),
        )
        self.epsilon_, self.min_neighbors_, _ = vars(kernels.window).values()
        self.bandwidth_ = kernels.y_bandwidths
        return kernels


@stored("LeastSquaresCDE")
@dataclass(eq=False, repr=False)
class LeastSquaresCDE(KernelEstimator):
    """Fits p(x, y) / p(x) as a sum of Gaussian kernels, by ridge regression.

    Parameters
    ----------
    bandwidth : "cv_ml", a number, or a pair (x, y) as for `ConditionalKDE`.
    regularization : the ridge penalty.
    n_centers : the most kernels to use.
    center_method : "k_means", "random", "farthest", "agglomerative" or "all".
    keep_extremes : whether the rows that are outermost along a column are centres.
    compress, target : as for `ConditionalKDE`.
    random_state : picks the centres and the held-out rows.

    Attributes
    ----------
    bandwidth_, regularization_ : what was used. "auto" goes by held-out likelihood.
    """

    bandwidth: Any = "cv_ml"
    _: KW_ONLY
    regularization: float | str = "auto"
    n_centers: int = 500
    center_method: str = "k_means"
    keep_extremes: bool = True
    _max_rows = np.inf

    def _kernels(self, train: Points, validation: Points | None) -> Kernels:
        rng, count = self._rng(), int(self.n_centers)
        wanted = len(train) if self.center_method == "all" else min(count, len(train))
        if wanted > MAX_CENTERS:
            raise ValueError(
                f"LeastSquaresCDE takes at most {MAX_CENTERS:,} centres, not {wanted:,}."
            )

        def centers_of(rows: Points) -> Floats:
            points = np.hstack([rows.x, rows.y])
            return choose_centers(
                points, rows.weights, count, self.center_method, self.keep_extremes, rng
            )

        centers = centers_of(train)
        widths, self.regularization_ = least_squares.choose_smoothing(
            train,
            validation,
            centers_of,
            _joint_bandwidths(self.bandwidth, train, ("cv_ml",)),
            stated(self.regularization, float),
            rng,
        )
        self.bandwidth_ = tuple(np.split(widths, [train.x.shape[1]]))
        return least_squares.solve(train.jittered(rng), centers, widths, self.regularization_)


def _is_rule(name: str, value: Any, rules: tuple[str, ...]) -> bool:
    if isinstance(value, str) and value not in rules:
        raise ValueError(f"{name} must be a number or one of {rules}, not {value!r}.")
    return isinstance(value, str)


def _joint_bandwidths(setting: Any, train: Points, rules: tuple[str, ...]) -> Floats | None:
    """One for each feature and then for each target, or None if the setting names a rule."""
    if _is_rule("bandwidth", setting, rules):
        return None
    pair = tuple(setting) if np.iterable(setting) else (setting, setting)
    if len(pair) != 2:
        raise ValueError(f"bandwidth must be a rule, a number or a pair (x, y), not {setting!r}.")
    x = _positive("The features' bandwidth", pair[0], train.x.shape[1])
    return np.concatenate([x, _positive("The targets' bandwidth", pair[1], train.y.shape[1])])


def _positive(name: str, value: Any, size: int) -> Floats:
    values = np.ravel(value)
    numeric = values.dtype.kind in "iuf" and len(values) in (1, size)
    if not (numeric and ((values > 0) & (values < np.inf)).all()):
        raise ValueError(f"{name} must be a positive number, or {size} of them, not {value!r}.")
    return np.resize(values, size).astype(float)
