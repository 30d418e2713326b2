import numpy as np
import pytest
from matplotlib.figure import Figure

from condflow import Distribution
from condflow.densities.gaussian_mixture import gaussian_mixture


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="session")
def gaussians():
    """Makes one Gaussian for each row. With several targets, `std` holds one for each."""

    def make(mean, std, names=None):
        mean, std = np.broadcast_arrays(np.array(mean, dtype=float), std)
        return Distribution.of(
            gaussian_mixture(np.zeros((1, len(mean))), mean[None], std[None]), names
        )

    return make


@pytest.fixture(scope="session")
def tobit():
    """A model of max(x + noise, 0), and its rows."""
    from condflow.evaluation import LinearBaseline

    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (500, 1))
    y = np.maximum(X[:, 0] + rng.normal(size=500), 0)
    return LinearBaseline().fit(X, y), X, y


@pytest.fixture(scope="session")
def ratings(tobit):
    """The same in whole numbers."""
    model, X, y = tobit
    return type(model)().fit(X, y.round()), X, y.round()
