"""The simple models that nothing should lose to by much."""

import numpy as np
from sklearn.linear_model import BayesianRidge

from benchmarks.accuracy.peer import Features, GaussianPeer, Peer


class LinearGaussian(GaussianPeer):
    """Bayesian ridge regression: least squares would be a straw man with 30 rows."""

    packages = ("scikit-learn",)

    def train(self, X: Features, z: np.ndarray) -> None:
        self.model = BayesianRidge().fit(X, z)

    def moments(self, X: Features) -> tuple[np.ndarray, np.ndarray]:
        return self.model.predict(X, return_std=True)


class IgnoreX(Peer):
    """The training targets' own quantiles, for every row."""

    def train(self, X: Features, z: np.ndarray) -> None:
        self.z = z

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        return np.outer(np.quantile(self.z, levels, method="hazen"), np.ones(len(X)))

    def z_logpdf(self, X: Features, z: np.ndarray) -> None:
        return None
