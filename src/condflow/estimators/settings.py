"""The values that each setting of an estimator may take."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from condflow.ensemble.plan import EFFORTS
from condflow.nn.mlp import ACTIVATIONS
from condflow.targets.target import is_auto


def _is_number(value: Any, low: float = 0.0, high: float = math.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) < high


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and _is_number(value, 1)


def _is_list(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(test, value))


def _is_noise(value: Any) -> bool:
    is_schedule = _is_list(value, _is_number) and len(value) == 2
    return is_schedule or _is_number(value) or _one_of("rule_of_thumb")[0](value)


def _is_seed(value: Any) -> bool:
    generator = isinstance(value, np.random.RandomState | np.random.Generator)
    return value is None or generator or (isinstance(value, Integral) and _is_number(value))


Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: Any) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, str | int | np.bool_) and value in choices

    return test, ", ".join(map(repr, choices))


def _or_auto(rule: Rule) -> Rule:
    return (lambda value: is_auto(value) or rule[0](value)), f"'auto' or {rule[1]}"


COUNT: Rule = (_is_count, "a whole number of at least 1")
SIZE: Rule = (_is_number, "a number of at least 0")
NOISE: Rule = (_is_noise, "a number of at least 0, 'rule_of_thumb' or a pair (c, k)")
KERNEL_RULES: dict[str, Rule] = {
    "epsilon": _or_auto(SIZE),
    "min_neighbors": _or_auto(COUNT),
    "regularization": _or_auto(SIZE),
    "n_centers": COUNT,
}
NETWORK_RULES: dict[str, Rule] = {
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
    "random_state": (_is_seed, "None, a whole number of at least 0, or a NumPy generator"),
    "verbose": _one_of("auto", True, False),
    "n_components": _or_auto(COUNT),
    "entropy_penalty": SIZE,
    "n_centers": _or_auto(COUNT),
    "n_widths": COUNT,
    "keep_extremes": _one_of(True, False),
}


def stated(setting: Any, convert: Callable[[Any], Any]) -> Any:
    return None if is_auto(setting) else convert(setting)


def check_settings(settings: dict[str, Any], rules: dict[str, Rule] = NETWORK_RULES) -> None:
    for name in rules.keys() & settings.keys():
        test, expected = rules[name]
        if not test(settings[name]):
            raise ValueError(f"{name} must be {expected}; got {settings[name]!r}.")
