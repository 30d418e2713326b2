"""Train/test splits of a file's rows that respect time and groups, and fitting on them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from condflow.evaluation.comparison import baselines
from condflow.evaluation.splitting import find_dependent_rows
from condflow.features.dependence import Dependence
from condflow.io.dataset import Dataset

MIN_ROWS = 20
MAX_HELD_OUT = 5_000  # more would cost time, and tell no more


class Holdout(NamedTuple):
    train: Dataset
    test: Dataset
    dependence: Dependence | None  # that was found, and decided which rows are tested


def hold_out(data: Dataset, share: float, seed: int, target: Any = "auto") -> Holdout | None:
    """Rows to fit on and rows to test on: the latest, or whole groups, or else any.

    A time or groups that were only found do not reach the training rows, since the model that the
    check stands for is not told them either.
    """
    if len(data) < MIN_ROWS:
        return None
    stated = data.unit != "row"
    found = None if stated else find_dependent_rows(data.X, data.y, data.weights, target)
    units = found.units if found else np.unique(data.units, return_inverse=True)[1]
    if not units.any():
        raise ValueError(f"All rows have the same {data.unit}, so none can be held out.")
    if not (found.dependence.in_sequence if found else data.times is not None):
        units = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    wanted = min(max(1, round(share * len(data))), MAX_HELD_OUT)
    tested = units >= max(1, np.sort(units)[-wanted])
    scored = replace(data, groups=found.groups) if found else data  # for the standard errors
    train, test = data[np.flatnonzero(~tested)], scored[np.flatnonzero(tested)]
    return Holdout(train, test, found.dependence if found else None)


def fit_on(model: Any, data: Dataset) -> Any:
    with data.naming_file_rows():
        return model.fit(data.X, sample_weight=data.weights, groups=data.groups, **data.targets)


def fit_baselines(target: Any, data: Dataset) -> dict[str, Any]:
    if data.incomplete_by:  # they could not learn from such rows
        return {}
    return {name: fit_on(model, data) for name, model in baselines(target).items()}
