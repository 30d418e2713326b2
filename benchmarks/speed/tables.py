"""Whole real tables, and a generated one of any size."""

import numpy as np

from benchmarks import datasets

N_FEATURES = 8


def arrays(table: str, n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    split = datasets.take(table, datasets.read(table), (slice(n_rows), slice(0)))
    return split.X_train.to_numpy(float, copy=True), split.y_train.to_numpy(float, copy=True)


def _spread(X: np.ndarray) -> np.ndarray:
    return 0.3 * np.exp(0.4 * X[:, 3])


def generated(n: int, seed: int = 0, n_features: int = N_FEATURES) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian around a curved mean. Four features matter, and the others are noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, n_features))
    mean = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * X[:, 0] * X[:, 2]
    return X, mean + _spread(X) * rng.standard_normal(n)


def true_nll(X: np.ndarray) -> float:
    """The expected NLL of the true density at these generated rows."""
    return float(np.log(_spread(X)).mean() + 0.5 * np.log(2 * np.pi * np.e))
