"""From the user's settings and the table's size to what will be trained."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from condflow.neural.network import ACTIVATIONS
from condflow.neural.recipes import COLUMNS, EFFORTS, Effort, Recipe, Schedule

RULE_OF_THUMB = (1.06, 4.0)
LARGE_TABLE = 20_000  # rows, from which networks are wider and batches larger
HUGE_TABLE = 150_000
STEPS_PER_ROOT = 36
STREAMED_ROWS = 10_000_000  # a shorter stream is read several times


def _is_number(value: Any, low: float = 0.0, high: float = math.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) < high


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and _is_number(value, 1)


def _is_list(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(test, value))


def _is_noise(value: Any) -> bool:
    is_schedule = _is_list(value, _is_number) and len(value) == 2
    return is_schedule or _is_number(value) or _one_of("rule_of_thumb")[0](value)


Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: Any) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, str | int | np.bool_) and value in choices

    return test, ", ".join(map(repr, choices))


def _or_auto(rule: Rule) -> Rule:
    return (lambda value: is_auto(value) or rule[0](value)), f"'auto' or {rule[1]}"


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


COUNT: Rule = (_is_count, "a whole number of at least 1")
SIZE: Rule = (_is_number, "a number of at least 0")
NOISE: Rule = (_is_noise, "a number of at least 0, 'rule_of_thumb' or a pair (c, k)")
RULES: dict[str, Rule] = {
    "hidden_sizes": _or_auto((lambda value: _is_list(value, _is_count), "a list such as [64, 64]")),
    "activation": _or_auto(_one_of(*ACTIVATIONS)),
    "features": _one_of("auto", "plain"),
    "x_noise": _or_auto(NOISE),
    "y_noise": _or_auto(NOISE),
    "dropout": _or_auto((lambda value: _is_number(value, high=1), "a number in [0, 1)")),
    "weight_decay": _or_auto(SIZE),
    "l1": SIZE,
    "learning_rate": _or_auto((lambda value: _is_number(value) and value > 0, "a positive number")),
    "batch_size": _or_auto(COUNT),
    "epochs": _or_auto(COUNT),
    "early_stopping": _one_of("auto", True, False),
    "n_members": _or_auto(COUNT),
    "effort": _one_of(*EFFORTS),
    "bayesian": _one_of(False, True, "learned_prior"),
    "verbose": _one_of("auto", True, False),
    "n_components": _or_auto(COUNT),
    "entropy_penalty": SIZE,
    "n_centers": _or_auto(COUNT),
    "n_widths": COUNT,
    "keep_extremes": _one_of(True, False),
}


def check_settings(settings: dict[str, Any]) -> None:
    for name in RULES.keys() & settings.keys():
        test, expected = RULES[name]
        if not test(settings[name]):
            raise ValueError(f"{name} must be {expected}; got {settings[name]!r}.")


@dataclass(frozen=True)
class Plan:
    effort: Effort
    recipes: tuple[Recipe, ...]
    hidden_sizes: tuple[int, ...]
    activation: str
    batch_size: int
    epochs: int | None
    early_stopping: bool
    n_members: int | None  # None lets several recipes share the model
    members_per_recipe: int
    bayesian: bool | str

    @classmethod
    def of(cls, settings: dict[str, Any], n_rows: int, n_dimensions: int) -> Self:
        """`n_dimensions` counts features and targets."""

        def chosen(name: str, automatic: Any) -> Any:
            return automatic if is_auto(settings[name]) else settings[name]

        effort, epochs = EFFORTS[settings["effort"]], chosen("epochs", None)
        early_stopping = bool(chosen("early_stopping", epochs is None))
        stated = {
            name: _noise(settings[name], n_rows, n_dimensions)
            if "noise" in name
            else float(settings[name])
            for name in ("x_noise", "y_noise", "dropout", "weight_decay", "learning_rate", "l1")
            if not is_auto(settings[name])
        }
        recipes = [replace(recipe, **stated) for recipe in effort.recipes]
        if settings["features"] == "plain":
            recipes = [replace(recipe, reads=COLUMNS) for recipe in recipes]
        elif stated.get("x_noise"):  # sharp views of the clean columns would undo the noise
            recipes = [
                replace(r, reads=tuple(k for k in r.reads if k in (*COLUMNS, "scouts")))
                for r in recipes
            ]
        distinct = {replace(recipe, name=""): recipe for recipe in reversed(recipes)}
        recipes = [recipe for recipe in recipes if recipe in distinct.values()]
        size = (n_rows >= LARGE_TABLE) + (n_rows >= HUGE_TABLE)
        return cls(
            effort,
            tuple(recipes if early_stopping else recipes[:1]),  # nothing could choose among them
            tuple(map(int, chosen("hidden_sizes", [(64, 128, 128)[size]] * effort.depth))),
            chosen("activation", "silu"),
            int(chosen("batch_size", (128, 256, 512)[size])),
            epochs,
            early_stopping,
            chosen("n_members", None),
            effort.members[size],
            settings["bayesian"],
        )

    def schedule(self, n_rows: int) -> Schedule:
        """For networks that train on this many rows."""
        if self.epochs is None:
            # The rows seen grow as the root of the rows there are, but never stop short of a pass.
            pace = min(1.0, 256 / self.batch_size)
            steps = max(
                1000, STEPS_PER_ROOT * pace * math.sqrt(n_rows), 3 * n_rows / self.batch_size
            )
            n_steps = round(self.effort.work * steps)
        else:
            n_steps = math.ceil(self.epochs * n_rows / self.batch_size)
        return Schedule(
            self.batch_size,
            n_steps,
            with_dropout=any(recipe.dropout for recipe in self.recipes) and bool(self.hidden_sizes),
            bayesian=bool(self.bayesian),
            learned_prior=self.bayesian == "learned_prior",
        )

    def passes(self, n_rows: int) -> int:
        """Through a stream of this many rows."""
        return self.epochs or max(1, round(self.effort.work * STREAMED_ROWS / n_rows))


def _noise(setting: Any, n_rows: int, n_dimensions: int) -> float:
    if isinstance(setting, Real):
        return float(setting)
    scale, order = RULE_OF_THUMB if isinstance(setting, str) else setting
    return float(scale * n_rows ** (-1 / (order + n_dimensions)))
