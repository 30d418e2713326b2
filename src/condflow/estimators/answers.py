"""Tables of answers, such as means and quantiles: for rows at hand, or for a Dask data frame."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from condflow.data.values import fold
from condflow.distribution.broadcasting import numbers
from condflow.distribution.distribution import Distribution
from condflow.estimators.base import predict_dist
from condflow.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class Answers:
    """Which columns to give for each row. With none asked for: the mean, the standard deviation,
    and the 5%, 50% and 95% quantiles.

    `above` and `below` hold thresholds t, for P(y > t) and P(y <= t). Value at risk and expected
    shortfall take levels such as 0.99, and need a `tail`. `novelty` adds a last column, of how
    unlike the training rows each row is.
    """

    mean: bool = False
    std: bool = False
    mode: bool = False
    quantiles: Sequence[float] = ()
    intervals: Sequence[float] = ()
    above: Sequence[float] = ()
    below: Sequence[float] = ()
    value_at_risk: Sequence[float] = ()
    expected_shortfall: Sequence[float] = ()
    tail: Literal["lower", "upper"] | None = None
    novelty: bool = False

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.default == ()):
            given = () if getattr(self, name) is None else getattr(self, name)
            object.__setattr__(self, name, tuple(numbers(given, name).ravel()))
        risks = [*self.value_at_risk, *self.expected_shortfall]
        levels = [*self.quantiles, *self.intervals, *risks]
        for level in levels:
            if not 0 < level < 1:
                raise ValueError(f"A level lies between 0 and 1, as 0.95 does; {level:g} does not.")
        if np.isnan([*self.above, *self.below]).any():
            raise ValueError("A threshold must be a number, not NaN.")
        if risks and self.tail not in ("lower", "upper"):
            raise ValueError(
                "Value at risk and expected shortfall need a tail: lower if small values are the "
                "risk, as with returns, or upper if large ones are, as with claims."
            )
        if not (self.mean or self.std or self.mode or levels or len(self.above) + len(self.below)):
            for name, value in {"mean": True, "std": True, "quantiles": (0.05, 0.5, 0.95)}.items():
                object.__setattr__(self, name, value)

    def of(self, dist: Distribution) -> dict[str, Floats]:
        """The columns by name. With several targets, each name starts with its target's."""
        parts = [self._of_part(part) for _, part in dist._parts()]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _of_part(self, dist: Distribution) -> dict[str, Floats]:
        if dist.n_targets == 1:
            return dict(self._columns(dist))
        return {
            f"{target}_{name}": column
            for j, target in enumerate(dist.names)
            for name, column in self._columns(dist.marginal(j))
        }

    def _columns(self, dist: Distribution) -> Iterator[tuple[str, Floats]]:
        known = dict(zip(("mean", "std"), dist._mean_and_std(), strict=True)) if self.std else {}
        for name in ("mean", "std", "mode"):
            if getattr(self, name):
                yield name, known[name] if name in known else getattr(dist, name)()
        ends = {f"q{level:.12g}": level for level in self.quantiles}
        for level in self.intervals:
            ends[f"lower_{level:.12g}"] = (1 - level) / 2
            ends[f"upper_{level:.12g}"] = (1 + level) / 2
        for query, points in (
            (dist.ppf, ends),
            (dist.sf, {f"p_above_{t:.12g}": t for t in self.above}),
            (dist.cdf, {f"p_below_{t:.12g}": t for t in self.below}),
        ):
            if points:
                yield from zip(points, query(np.array([*points.values()])[:, None]), strict=True)
        for name in ("value_at_risk", "expected_shortfall"):
            for level in getattr(self, name):
                yield f"{name}_{level:.12g}", getattr(dist, name)(level, tail=self.tail)


def answer(model: Any, X: Any, answers: Answers, X_error: Any = None) -> dict[str, Floats]:
    if answers.novelty and not hasattr(model, "novelty"):
        raise TypeError(f"Novelty needs a condflow estimator itself, not a {type(model).__name__}.")
    novelty = {"novelty": model.novelty(X)} if answers.novelty else {}
    return answers.of(predict_dist(model, X, X_error)) | novelty


def check_kept(keep: Sequence[str], names: Sequence[str]) -> None:
    if clash := set(keep) & set(names):
        raise ValueError(f"The column {min(clash)!r} cannot be kept: a result has the same name.")


def predict_partitions(model: Any, frame: Any, *, keep: Sequence[str] = (), **answers: Any) -> Any:
    """Score a Dask data frame partition by partition. Nothing runs until the result is computed.

    The keywords are those of `Answers`. The result has the same index, and the `keep` columns.
    """
    import dask

    if not dask.is_dask_collection(frame):
        raise TypeError(
            f"predict_partitions needs a Dask data frame, not a {type(frame).__name__}. "
            "For a table in memory, use model.predict_dist(X)."
        )
    asked, keep = Answers(**answers), [keep] if isinstance(keep, str) else keep
    if absent := [name for name in keep if name not in frame.columns]:
        raise ValueError(f"There is no column {absent[0]!r} to keep.")
    model = deepcopy(model)  # it may be fitted again before the result is computed
    # One made-up row shows the result's columns, and that no column is missing.
    probe = frame._meta.reindex(range(1)) if hasattr(model, "schema_") else frame.head(1, -1)
    meta = _partition(probe, model, asked, keep, None).iloc[:0]
    meta = frame._meta[list(keep)].assign(
        **{n: meta[n].to_numpy() for n in meta.columns[len(keep) :]}
    )
    # As a task, and not as scattered data, the model outlives the worker that holds it.
    shared = dask.delayed(model, traverse=False)
    return frame.map_partitions(_partition, shared, asked, tuple(keep), meta, meta=meta)


def _features(part: Any, model: Any, keep: Sequence[str]) -> Any:
    """Without the kept columns that a model with column names was not fitted on."""
    fitted = {fold(str(name)) for name in getattr(model, "feature_names_in_", part.columns)}
    return part.drop(columns=[name for name in keep if fold(str(name)) not in fitted])


def _partition(part: Any, model: Any, asked: Answers, keep: Sequence[str], empty: Any) -> Any:
    if not len(part):
        return empty
    columns = answer(model, _features(part, model, keep), asked)
    check_kept(keep, list(columns))
    return part[list(keep)].assign(**columns)
