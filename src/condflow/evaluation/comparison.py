"""Several models on the same held-out rows, with standard errors."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from condflow.data.containers import as_table
from condflow.data.observations import read_groups, read_observations
from condflow.distribution.distribution import Distribution
from condflow.estimators.base import DensityEstimator, predict_dist
from condflow.estimators.baselines import LinearBaseline, NoFeaturesBaseline
from condflow.evaluation.estimates import Estimate, aligned, estimate
from condflow.evaluation.scores import inside, read_targets
from condflow.evaluation.splitting import (
    AutomaticFolds,
    find_dependent_rows,
    shuffled_folds,
    why_held_out,
)
from condflow.features.dependence import Dependence
from condflow.numerics.arrays import Floats, Index
from condflow.targets.target import Target, TargetSpace, is_auto

METRICS = ("nll", "crps", "coverage", "width")


@dataclass(frozen=True, repr=False)
class Comparison:
    """Models in order of their NLL, best first. Printed, it is a table.

    `scores[name]` holds "nll", "crps", and the "coverage" and "width" of central intervals.
    `gaps[name]` holds how far "nll" and "crps" lie above the best model's on the same rows: a gap
    of under two of its standard errors is no evidence of a difference.
    `dependence` says why the folds were of later rows or unseen groups, if `compare` chose such.
    """

    scores: dict[str, dict[str, Estimate]]
    gaps: dict[str, dict[str, Estimate]]
    level: float
    n_rows: int
    seconds: dict[str, float] = field(default_factory=dict)
    dependence: Dependence | None = None

    @property
    def best(self) -> str:
        return next(iter(self.scores))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with None for a number that is not finite."""

        def plain(value: Estimate) -> dict[str, float | None]:
            return {key: v if math.isfinite(v) else None for key, v in value._asdict().items()}

        models = {
            name: {metric: plain(value) for metric, value in scores.items()}
            | {f"{metric}_gap": plain(value) for metric, value in self.gaps[name].items()}
            | ({"seconds": self.seconds[name]} if self.seconds else {})
            for name, scores in self.scores.items()
        }
        found = {"dependence": asdict(self.dependence)} if self.dependence else {}
        overall = {"best": self.best, "level": self.level, "n_rows": self.n_rows}
        return overall | {"models": models} | found

    def cells(self) -> list[list[str]]:
        """The table as text, with its header first."""
        header = ["model", "NLL", "behind best", "CRPS", f"{100 * self.level:g}% coverage", "width"]
        rows = [header + ["seconds"] * bool(self.seconds)]
        for name, scores in self.scores.items():
            gap = "" if name == self.best else str(self.gaps[name]["nll"])
            covered, width = f"{scores['coverage'].mean:.1%}", scores["width"].mean
            row = [name, str(scores["nll"]), gap, str(scores["crps"]), covered]
            row.append(f"{width:,.0f}" if width >= 1000 else f"{width:.3g}")
            rows.append(row + ([f"{self.seconds[name]:.1f}"] if self.seconds else []))
        return rows

    def __repr__(self) -> str:
        table = aligned(self.cells())
        return f"{table}\n{why_held_out(self.dependence)}" if self.dependence else table


def baselines(target: Any = "auto") -> dict[str, DensityEstimator]:
    """Unfitted models to beat. Pass a fitted model's `target_`, so that scores are comparable."""
    return {
        "linear Gaussian": LinearBaseline(target=target),
        "no features": NoFeaturesBaseline(target=target),
    }


_baselines = baselines  # `compare` has a flag of that name


def summarize(
    dist: Distribution,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    level: float = 0.9,
) -> dict[str, Estimate]:
    """The "nll", "crps", "coverage" and "width". The last three are averaged over the targets."""
    values, _, weights = read_targets(dist, y, sample_weight)
    return _estimates(row_scores(dist, values, level), weights, read_groups(groups, len(dist)))


def compare_fitted(
    models: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    level: float = 0.9,
) -> Comparison:
    """Score models that are already fitted, on rows that none of them has seen."""
    rows = {}
    for name, model in _named(models).items():
        dist = predict_dist(model, X)
        values, _, weights = read_targets(dist, y, sample_weight)
        rows[name] = row_scores(dist, values, level)
    return tabulate(rows, weights, read_groups(groups, len(weights)), level, {})


def compare(
    estimators: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = "auto",
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    target: Any = "auto",
    baselines: bool = True,
    level: float = 0.9,
    random_state: int | None = 0,
) -> Comparison:
    """Cross-validate estimators, pipelines or searches on the same folds, beside two baselines.

    Parameters
    ----------
    estimators : one, a list, or a dict of them by name. They are cloned, never fitted.
    cv : a number of shuffled folds, which keep groups whole; a splitter; or (train, test) pairs.
        "auto" gives five folds: shuffled ones, or of later rows or unseen groups if no `groups` are
        given and the rows turn out to depend on each other.
    target : the target's kind. It is settled once, from all of y, for every fold and model.
    level : of the central intervals.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    models = _named(estimators, at_least_one=not baselines)
    # Otherwise X keeps its form, which a Pipeline's first step may need.
    X = as_table(X) if isinstance(X, Mapping) else X.tocsr() if issparse(X) else X
    outcomes = read_observations(y, np.shape(X)[0], sample_weight=sample_weight)
    values, weights = outcomes.y if len(outcomes.names) > 1 else outcomes.y[:, 0], outcomes.weights
    codes = read_groups(groups, len(values))
    kind = TargetSpace.kinds(_stated_target(models, target), outcomes)
    if baselines:
        models |= {name: model for name, model in _baselines().items() if name not in models}
    found = None
    if isinstance(cv := AutomaticFolds() if is_auto(cv) else cv, AutomaticFolds):
        found = find_dependent_rows(X, values, weights, kind) if codes is None else None
        cv = found.splitter(cv.n_folds, random_state) if found else cv.n_folds
    if isinstance(cv, Integral):
        cv = shuffled_folds(int(cv), codes, random_state)

    totals = {name: np.zeros((len(METRICS), len(values))) for name in models}
    seconds, tested = dict.fromkeys(models, 0.0), np.zeros(len(values))
    for split in check_cv(cv).split(values, values, codes):
        train, test = (np.arange(len(values))[rows] for rows in split)
        test = test[weights[test] > 0]
        if not len(test):
            continue
        tested[test] += 1
        X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
        extras = {"sample_weight": None if sample_weight is None else weights, "groups": codes}
        extras = {key: extra[train] for key, extra in extras.items() if extra is not None}
        for name, model in models.items():
            start = perf_counter()
            fitted, prefix = clone(model), _path_to(model)[0]
            if prefix is not None:
                fitted.set_params(**{prefix + "target": kind})
            fitted.fit(X_train, values[train], **_routed(model, extras))
            dist = predict_dist(fitted, X_test)
            totals[name][:, test] += row_scores(dist, values[test], level)
            seconds[name] += perf_counter() - start
    if not tested.any():
        raise ValueError("cv holds out no row that has any weight.")
    # A row that several folds test counts once, so that repeats do not shrink the errors.
    rows = {name: total / tested.clip(min=1) for name, total in totals.items()}
    units = found.groups if found else codes
    result = tabulate(rows, weights * (tested > 0), units, level, seconds)
    return replace(result, dependence=found.dependence) if found else result


def _named(models: Any, at_least_one: bool = True) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        named, seen = {}, Counter[str]()
        for model in models if isinstance(models, list | tuple) else [models]:
            seen[name := type(model).__name__] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = model
    if at_least_one and not named:
        raise ValueError("There is no model to compare.")
    return named


def _path_to(model: Any) -> tuple[str | None, DensityEstimator]:
    """The estimator inside pipelines and searches, and its settings' prefix: None if frozen."""
    if isinstance(model, DensityEstimator):
        return "", model
    if isinstance(model, FrozenEstimator):
        return None, _path_to(getattr(model, "best_estimator_", model.estimator))[1]
    if not hasattr(model, "steps") and not hasattr(model, "estimator"):
        raise TypeError(
            f"{type(model).__name__} is not a condflow estimator, or a Pipeline or search of one."
        )
    name, inner = model.steps[-1] if hasattr(model, "steps") else ("estimator", model.estimator)
    prefix, estimator = _path_to(inner)
    return None if prefix is None else f"{name}__{prefix}", estimator


def _routed(model: Any, extras: dict[str, Any]) -> dict[str, Any]:
    """Weights and groups, under the names by which `model.fit` hands them on."""
    if isinstance(model, FrozenEstimator):
        return {}
    if get_config()["enable_metadata_routing"]:  # then the steps ask for them by name
        return extras
    if hasattr(model, "steps"):
        name, inner = model.steps[-1]
        return {f"{name}__{key}": value for key, value in _routed(inner, extras).items()}
    if hasattr(model, "estimator"):  # a search, whose own splitter wants the groups too
        return _routed(model.estimator, extras) | {k: v for k, v in extras.items() if k == "groups"}
    return extras


def _stated_target(models: dict[str, Any], target: Any) -> Any:
    paths = [_path_to(model) for model in models.values()]
    settings = [target, *(estimator.target for _, estimator in paths)]
    stated = [setting for setting in settings if setting not in ("auto", Target())]
    if other := [setting for setting in stated if setting != stated[0]]:
        raise ValueError(
            f"Scores under different kinds of target cannot be compared, but both {stated[0]!r} "
            f"and {other[0]!r} are stated."
        )
    # A frozen model keeps its kind of target, so the others take that.
    frozen = [getattr(estimator, "target_", "auto") for path, estimator in paths if path is None]
    return [*stated, *frozen, "auto"][0]


def row_scores(dist: Distribution, y: Floats, level: float) -> Floats:
    """Shape (metrics, n)."""
    return np.hstack([_scores_of(part, y[rows], level) for rows, part in dist._parts()])


def _scores_of(dist: Distribution, y: Floats, level: float) -> Floats:
    nll, (lower, upper) = -dist.logpdf(y), dist.interval(level)
    scores = [nll, dist.crps(y), inside(y, lower, upper), upper - lower]
    return np.array([score.reshape(len(y), -1).mean(axis=1) for score in scores])


def _estimates(rows: Floats, weights: Floats, groups: Index | None) -> dict[str, Estimate]:
    return {name: estimate(row, weights, groups) for name, row in zip(METRICS, rows, strict=False)}


def tabulate(
    rows: dict[str, Floats],
    weights: Floats,
    groups: Index | None,
    level: float,
    seconds: dict[str, float],
) -> Comparison:
    """Ranks the models, from each one's `row_scores`."""
    scores = {name: _estimates(each, weights, groups) for name, each in rows.items()}
    order = sorted(scores, key=lambda name: (scores[name]["nll"].mean, scores[name]["crps"].mean))
    with np.errstate(invalid="ignore"):
        gaps = {
            name: _estimates(rows[name][:2] - rows[order[0]][:2], weights, groups) for name in order
        }
    ranked = {name: scores[name] for name in order}
    return Comparison(ranked, gaps, level, int(np.count_nonzero(weights)), seconds)
