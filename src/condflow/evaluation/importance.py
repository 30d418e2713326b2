"""Which features a model's predictions rest on."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray

from condflow.data.containers import as_table
from condflow.estimators.base import predict_dist
from condflow.evaluation.estimates import Estimate, aligned, estimate
from condflow.evaluation.scores import pinball, read_targets
from condflow.numerics.arrays import Floats

# Gauss-Legendre quadrature over the quantile function, from level 0.02 to 0.98.
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
_LEVELS, _SHARES = (_NODES[:, None, None] + 1) / 2, _NODE_WEIGHTS / 2


@dataclass(frozen=True, repr=False)
class Importance:
    """How much worse predictions get when a feature is shuffled: one entry for each of `names`.

    `density` is the rise in NLL. `center` and `spread` are the relative rise in CRPS (0.1 is 10%)
    when only the location, or only the width and shape, follow the shuffled feature.
    """

    names: tuple[str, ...]
    center: Floats
    spread: Floats
    density: Floats
    center_se: Floats
    spread_se: Floats
    density_se: Floats

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """Plain data for JSON, most important first, with None for a number that is not finite."""
        parts = {part: values for part, values in vars(self).items() if part != "names"}
        return {
            self.names[j]: {k: float(v[j]) if np.isfinite(v[j]) else None for k, v in parts.items()}
            for j in np.argsort(-self.density, kind="stable")
        }

    def __repr__(self) -> str:
        rows = [["feature", "density (NLL)", "center", "spread"]]
        for j in np.argsort(-self.density, kind="stable"):
            density = str(Estimate(self.density[j], self.density_se[j]))
            rows.append([self.names[j], density, f"{self.center[j]:.1%}", f"{self.spread[j]:.1%}"])
        return aligned(rows)


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_repeats: int = 3,
    max_rows: int | None = 2000,
    sample_weight: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Importance:
    """Shuffle each column of X in turn. Use rows that the fitted model has not seen.

    Of more than `max_rows` rows, a random sample is used.
    """
    if n_repeats < 1:
        raise ValueError(f"n_repeats must be at least 1, not {n_repeats}.")
    rng = np.random.default_rng(random_state)
    y, _, weights = read_targets(predict_dist(model, X), y, sample_weight)
    rows = np.sort(rng.permutation(np.flatnonzero(weights))[:max_rows])
    y, weights = y[rows], weights[rows]
    table = nw.from_native(as_table(X), eager_only=True, pass_through=True)[rows]
    if isinstance(table, nw.DataFrame):
        names = tuple(map(str, table.columns))
    else:
        names = table.dtype.names or tuple(f"x{j}" for j in range(table.shape[1]))

    def predict(rows: Any) -> tuple[Floats, Floats, Floats]:
        """The centre (n, d), the quantiles (levels, n, d), and the log density of y."""
        dist = predict_dist(model, nw.to_native(rows, pass_through=True))
        levels = _LEVELS[..., 0] if dist.n_targets == 1 else _LEVELS
        quantiles = dist.ppf(levels).reshape(len(levels), len(y), -1)
        return np.tensordot(_SHARES, quantiles, 1), quantiles, dist.logpdf(y)

    def loss(quantiles: Floats) -> Floats:
        return np.tensordot(_SHARES, pinball(y.reshape(len(y), -1) - quantiles, _LEVELS), 1)

    center, quantiles, log_density = predict(table)
    base = loss(quantiles)
    unit = np.maximum(np.average(base, axis=0, weights=weights), np.finfo(float).tiny)
    # Outcomes outside the support have no finite log density to compare.
    possible = np.isfinite(log_density)
    orders = [rng.permutation(len(y)) for _ in range(n_repeats)]
    results = []
    for column in range(len(names)):
        rises = np.zeros((3, len(y)))
        for order in orders:
            new_center, new, new_density = predict(_shuffled(table, column, order))
            # Clipped between the old and the new quantile, so one that sits on an atom stays.
            reach, shift = np.sort([quantiles, new], axis=0), new_center - center
            for part, moved in enumerate([quantiles + shift, new - shift]):
                rises[part] += ((loss(moved.clip(*reach)) - base) / unit).mean(axis=1)
            rises[2, possible] += log_density[possible] - new_density[possible]
        results.append([estimate(rise / n_repeats, weights) for rise in rises])
    means, errors = np.array(results).T
    return Importance(names, *means, *errors)


def _shuffled(table: Any, column: int, order: NDArray[np.intp]) -> Any:
    if isinstance(table, nw.DataFrame):
        return table.with_columns(table.get_column(table.columns[column])[order])
    shuffled = table.copy()
    cells = shuffled[table.dtype.names[column]] if table.dtype.names else shuffled[:, column]
    cells[:] = cells[order]
    return shuffled
