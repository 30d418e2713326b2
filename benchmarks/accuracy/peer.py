"""What the peers share: scaled targets, encoded features and rows to stop early on."""

from abc import ABC, abstractmethod
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Features: TypeAlias = np.ndarray | pd.DataFrame
Targets: TypeAlias = pd.Series | pd.DataFrame


def dense_encoder() -> ColumnTransformer:
    """Standardised numbers with flags for the missing ones, and one-hot categories."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer(
        [
            ("numbers", numbers, make_column_selector(dtype_exclude="category")),
            ("categories", categories, make_column_selector(dtype_include="category")),
        ]
    )


def hold_out(X: Features, z: np.ndarray) -> list:
    """X_fit, X_stop, z_fit, z_stop: 15% of the training rows decide when to stop."""
    return train_test_split(X, z, test_size=0.15, random_state=0)


class Peer(ABC):
    """Takes and answers in the table's units. A subclass sees standardised targets z."""

    packages: tuple[str, ...] = ()

    def fit(self, X: pd.DataFrame, y: Targets, groups: np.ndarray | None = None) -> Self:
        self.encoder = self.make_encoder().fit(X)
        self.centre, self.scale = y.to_numpy().mean(axis=0), y.to_numpy().std(axis=0)
        self.train(self.encoder.transform(X), self._standardise(y))
        return self

    def quantiles(self, X: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        """Shape (levels, n), with a last axis for several targets."""
        return self.centre + self.scale * self.z_quantiles(self.encoder.transform(X), levels)

    def logpdf(self, X: pd.DataFrame, y: Targets) -> np.ndarray | None:
        """None for a method that has no density."""
        logpdf = self.z_logpdf(self.encoder.transform(X), self._standardise(y))
        return None if logpdf is None else logpdf - np.log(self.scale).sum()

    def _standardise(self, y: Targets) -> np.ndarray:
        return (y.to_numpy() - self.centre) / self.scale

    make_encoder = staticmethod(dense_encoder)

    @abstractmethod
    def train(self, X: Features, z: np.ndarray) -> None: ...

    @abstractmethod
    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray | None: ...


class GaussianPeer(Peer):
    """A peer that predicts a mean and a standard deviation for each row."""

    @abstractmethod
    def moments(self, X: Features) -> tuple[np.ndarray, np.ndarray]: ...

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        mean, std = self.moments(X)
        return mean + np.multiply.outer(norm.ppf(levels), std)

    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray:
        return norm.logpdf(z, *self.moments(X))
