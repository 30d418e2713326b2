"""Every method by name: the peers, condflow at each effort, and its ablations."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from benchmarks.accuracy.baselines import IgnoreX, LinearGaussian
from benchmarks.accuracy.peer import Targets
from benchmarks.accuracy.scores import Method
from benchmarks.accuracy.torch_peers import Cde, LightGBMLSS, Zuko
from benchmarks.accuracy.tree_peers import CatBoost, NGBoost, QuantileForest
from condflow import NormalizingFlowNetwork
from condflow.ensemble.plan import EFFORTS


class Condflow:
    packages = ("condflow", "jax")

    def __init__(self, patches: dict[str, Any] | None = None, **settings: Any) -> None:
        """`patches` replaces constants of `condflow.ensemble`, for ablations."""
        self.patches = patches or {}
        self.settings = {"random_state": 0, "n_jobs": joblib.cpu_count()} | settings

    def fit(self, X: pd.DataFrame, y: Targets, groups: np.ndarray | None = None) -> Self:
        with ExitStack() as patched:
            for name, value in self.patches.items():
                patched.enter_context(patch(f"condflow.ensemble.{name}", value))
            self.model = NormalizingFlowNetwork(**self.settings).fit(X, y, groups=groups)
        return self

    def quantiles(self, X: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        return self.model.predict_quantiles(X, levels).swapaxes(0, 1)

    def logpdf(self, X: pd.DataFrame, y: Targets) -> np.ndarray | None:
        """None where it would be a log probability, which no density can be compared with."""
        kinds = self.model.target_ if y.ndim == 2 else [self.model.target_]
        if not all(kind.is_continuous for kind in kinds):
            return None
        return self.model.predict_dist(X).logpdf(y.to_numpy())


class CondflowWithoutGroups(Condflow):
    def fit(self, X: pd.DataFrame, y: Targets, groups: np.ndarray | None = None) -> Self:
        return super().fit(X, y)


class SeparateCondflows:
    """One model for each target, as if the targets were independent given x."""

    packages = Condflow.packages

    def fit(self, X: pd.DataFrame, y: Targets, groups: np.ndarray | None = None) -> Self:
        self.models = {name: Condflow(target="continuous").fit(X, y[name], groups) for name in y}
        return self

    def quantiles(self, X: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        return np.stack([model.quantiles(X, levels) for model in self.models.values()], axis=-1)

    def logpdf(self, X: pd.DataFrame, y: Targets) -> np.ndarray:
        return np.array([m.logpdf(X, y[name]) for name, m in self.models.items()]).sum(axis=0)


PEERS: dict[str, Callable[[], Method]] = {
    "ngboost": NGBoost,
    "catboost": CatBoost,
    "quantile-forest": QuantileForest,
    "zuko": Zuko,
    "lightgbmlss": LightGBMLSS,
    "cde": Cde,
}


def _without(recipe: str | None = None, reading: str | None = None) -> dict[str, Any]:
    effort = EFFORTS["balanced"]
    recipes = tuple(
        replace(each, reads=tuple(kind for kind in each.reads if kind != reading))
        for each in effort.recipes
        if each.name != recipe
    )
    return {"patches": {"plan.EFFORTS": {"balanced": replace(effort, recipes=recipes)}}}


# Each changes one thing about the default. A new line is a new method, by that name.
ABLATIONS: dict[str, dict[str, Any]] = {
    "no-scouted": _without(recipe="scouted"),
    "no-sharp": _without(recipe="sharp"),
    "no-smooth": _without(recipe="smooth"),
    "no-contrasts": _without(reading="minor_components"),
    "no-widening": {
        "patches": {
            "early_stopping.LOG_TEMPERATURES": np.zeros(1),
            "temperature.scores_at": lambda row_scores, log_temperature: row_scores[0],
        }
    },
}

OWN: dict[str, Callable[[], Method]] = {
    "balanced": Condflow,
    "continuous": partial(Condflow, target="continuous"),
    "fast": partial(Condflow, effort="fast"),
    "best": partial(Condflow, effort="best"),
    "time-cv": partial(Condflow, cv=TimeSeriesSplit(5)),
    "without-groups": CondflowWithoutGroups,
    "separate": SeparateCondflows,
    **{name: partial(Condflow, **settings) for name, settings in ABLATIONS.items()},
}

BASELINES: dict[str, Callable[[], Method]] = {"linear": LinearGaussian, "ignore-x": IgnoreX}
METHODS = PEERS | BASELINES | OWN

# What each group runs unless methods are named, and what its tables show.
PLAN = {
    "suite": (*PEERS, "fast", "balanced", "continuous", "best"),
    "held_out": (*PEERS, "fast", "balanced", "continuous", "best"),
    "uci": ("ngboost", "catboost", "continuous"),
    "joint": ("ngboost", "separate", "continuous"),
    "few_rows": (*BASELINES, "balanced"),
    "noise_only": (*BASELINES, "balanced"),
    "wide": (*BASELINES, "balanced"),
    "unseen_groups": ("without-groups", "balanced"),
    "future": ("balanced", "time-cv"),
}
MAX_SPLITS = {"cde": 1}  # most of a minute a fit, whatever the table's size
TIMED = ("ngboost", "fast", "balanced")
