"""Train/test splits of a file's rows that respect time and groups, and fitting on them."""

from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from condflow.evaluation.comparison import baselines
from condflow.io.dataset import Dataset

MIN_ROWS = 20
MAX_HELD_OUT = 5_000  # more would cost time, and tell no more


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset] | None:
    """Rows to fit on and rows to test on: the latest, or whole groups, or else any."""
    units = np.unique(data.units, return_inverse=True)[1]
    if len(data) < MIN_ROWS:
        return None
    if not units.any():
        raise ValueError(f"All rows have the same {data.unit}, so none can be held out.")
    if data.times is None:
        units = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    wanted = min(max(1, round(share * len(data))), MAX_HELD_OUT)
    tested = units >= max(1, np.sort(units)[-wanted])
    return data[np.flatnonzero(~tested)], data[np.flatnonzero(tested)]


def fit_on(model: Any, data: Dataset) -> Any:
    return model.fit(data.X, data.y, data.weights, groups=data.groups)


def fit_baselines(target: Any, data: Dataset) -> dict[str, Any]:
    return {name: fit_on(model, data) for name, model in baselines(target).items()}


def time_splits(times: np.ndarray, folds: int) -> list[list[np.ndarray]]:
    """`TimeSeriesSplit` over the distinct times, so that rows of one moment stay together."""
    splits = TimeSeriesSplit(folds).split(moments := np.unique(times))
    return [[np.flatnonzero(np.isin(times, moments[i])) for i in split] for split in splits]
