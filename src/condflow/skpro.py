"""condflow as an skpro regressor, through which sktime's reductions give probabilistic forecasts.

It needs the `skpro` extra.
"""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from condflow.distribution.distribution import Distribution
from condflow.estimators.base import predict_dist
from condflow.estimators.networks import NormalizingFlowNetwork
from condflow.numerics.arrays import Floats

try:
    import pandas as pd
    from skpro.distributions.base import BaseDistribution
    from skpro.regression.base import BaseProbaRegressor
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "condflow.skpro needs skpro: install condflow with its skpro extra.", name=error.name
    ) from error

__all__ = ["CondflowDistribution", "CondflowRegressor"]


class CondflowDistribution(BaseDistribution):
    """A condflow `Distribution` of one target, with skpro's methods and pandas' labels.

    Parameters
    ----------
    distribution : Distribution
        It stays available under this name, for `total`, `hdr` and the other queries.
    index, columns : pandas.Index, optional
        The labels of the rows, and of the target. Without both, one row is a scalar distribution.

    Examples
    --------
    >>> from condflow.simulators import Econ
    >>> from condflow.skpro import CondflowDistribution
    >>> CondflowDistribution(Econ().predict_dist([[1.0], [2.0]]), index=["a", "b"]).mean()
         y
    a  1.0
    b  4.0
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "condflow",
        "capabilities:approx": ["pdfnorm"],
        "capabilities:exact": [
            *("mean", "var", "energy", "pdf", "log_pdf", "pmf", "log_pmf", "cdf", "surv", "ppf")
        ],
        "distr:measuretype": "mixed",
        "distr:paramtype": "nonparametric",
        "broadcast_init": "off",
    }

    def __init__(self, distribution: Distribution, index: Any = None, columns: Any = None) -> None:
        if distribution.n_targets > 1:
            raise ValueError("The skpro adapter takes one target. Choose it with marginal().")
        self.distribution = distribution
        if len(distribution) > 1 or index is not None or columns is not None:
            index = pd.RangeIndex(len(distribution)) if index is None else index
            columns = list(distribution.names) if columns is None else columns
            if (len(index), len(columns)) != (len(distribution), 1):
                raise ValueError(
                    f"index and columns must label {len(distribution)} rows and 1 target."
                )
        super().__init__(index=index, columns=columns)

    def _iloc(self, rowidx: Any = None, colidx: Any = None) -> Self:
        if np.isscalar(rowidx) and np.isscalar(colidx):
            return self._iat(rowidx, colidx)
        rows, columns = (
            slice(None) if at is None else np.atleast_1d(at) for at in (rowidx, colidx)
        )
        # skpro selects all rows before every query, and a selection would build them again.
        is_whole = np.array_equal(np.arange(len(self))[rows], np.arange(len(self)))
        chosen = self.distribution if is_whole else self.distribution[rows]
        return type(self)(chosen, self.index[rows], self.columns[columns])

    def _iat(self, rowidx: Any = None, colidx: Any = None) -> Self:
        return type(self)(self.distribution[rowidx])

    def _shaped(self, answers: Floats) -> Floats:
        return answers.reshape(self.shape)

    def _mean(self) -> Floats:
        return self._shaped(self.distribution.mean())

    def _var(self) -> Floats:
        return self._shaped(self.distribution.var())

    def _log_pdf(self, x: Floats) -> Floats:
        """As in condflow, a value with a mass gets its log probability, so log loss is proper."""
        return self._shaped(self.distribution.logpdf(np.ravel(x)))

    def _pdf(self, x: Floats) -> Floats:
        return self._shaped(self.distribution.pdf(np.ravel(x)))

    def _pmf(self, x: Floats) -> Floats:
        return self._shaped(self.distribution.pmf(np.ravel(x)))

    def _log_pmf(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self._pmf(x))

    def _cdf(self, x: Floats) -> Floats:
        return self._shaped(self.distribution.cdf(np.ravel(x)))

    def _surv(self, x: Floats) -> Floats:
        return self._shaped(self.distribution.sf(np.ravel(x)))

    def _ppf(self, p: Floats) -> Floats:
        return self._shaped(self.distribution.ppf(np.ravel(p)))

    def _energy_x(self, x: Floats) -> Floats:
        """E|Y - x|."""
        return self._shaped(self.distribution.expect(lambda y, at: np.abs(y - at), np.ravel(x)))

    def _energy_self(self) -> Floats:
        """E|Y - Y'|, since the CRPS at any x is E|Y - x| less half of it."""
        at = self.distribution.median()
        return 2 * (self._energy_x(at) - self._shaped(self.distribution.crps(at)))

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """For skpro's own checks."""
        from condflow.simulators import Econ

        rows = Econ().predict_dist([[0.5], [1.0], [2.0]])
        labelled = {"distribution": rows, "index": pd.Index([1, 2, 5]), "columns": pd.Index(["a"])}
        return [labelled, {"distribution": rows[0]}]


class CondflowRegressor(BaseProbaRegressor):
    """A probabilistic regressor for skpro and sktime, whose `predict_proba` is condflow's own.

    Parameters
    ----------
    estimator : a condflow estimator, or a Pipeline or search that ends in one, optional
        It is cloned before fitting. By default, `NormalizingFlowNetwork()`.

    Attributes
    ----------
    estimator_ : the fitted clone

    Examples
    --------
    >>> import pandas as pd
    >>> from condflow import NeighborKDE
    >>> from condflow.simulators import Econ
    >>> from condflow.skpro import CondflowRegressor
    >>> X, y = Econ().sample(200, random_state=0)
    >>> model = CondflowRegressor(NeighborKDE()).fit(pd.DataFrame(X), pd.DataFrame({"y": y}))
    >>> model.predict_quantiles(pd.DataFrame(X[:3]), alpha=[0.05, 0.95]).shape
    (3, 2)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "condflow",
        "capability:missing": True,
        "capability:survival": True,
    }

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator
        super().__init__()

    def _fit(self, X: Any, y: Any, C: Any = None) -> Self:
        if y.shape[1] > 1:
            raise ValueError(f"The skpro adapter takes one target, but y has {y.shape[1]} columns.")
        model = NormalizingFlowNetwork() if self.estimator is None else clone(self.estimator)
        target, options = y.iloc[:, 0], {}
        if C is not None and (censored := np.ravel(C).astype(bool)).any():
            last = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
            options[f"{last}y_upper"] = np.where(censored, np.inf, target)
        self.estimator_, self._columns = model.fit(X, target, **options), y.columns
        return self

    def _predict_proba(self, X: Any) -> CondflowDistribution:
        return CondflowDistribution(predict_dist(self.estimator_, X), X.index, self._columns)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """For skpro's own checks."""
        network = NormalizingFlowNetwork(effort="fast", epochs=2, n_members=1, random_state=0)
        return [{"estimator": network}, {"estimator": clone(network).set_params(flows=["affine"])}]
