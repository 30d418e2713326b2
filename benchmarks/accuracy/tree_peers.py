"""The peers made of trees. Each imports its library only when it runs."""

from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from benchmarks.accuracy.peer import Features, GaussianPeer, Peer, hold_out


class NGBoost(GaussianPeer):
    packages = ("ngboost",)

    def train(self, X: Features, z: np.ndarray) -> None:
        from ngboost import NGBRegressor
        from ngboost.distns import MultivariateNormal, Normal

        X_fit, X_stop, z_fit, z_stop = hold_out(X, z)
        self.model = NGBRegressor(
            Dist=Normal if z.ndim == 1 else MultivariateNormal(z.shape[1]),
            n_estimators=2000,
            learning_rate=0.03,
            early_stopping_rounds=50,
            n_jobs=joblib.cpu_count(),
            random_state=0,
            verbose=False,
        ).fit(X_fit, z_fit, X_val=X_stop, Y_val=z_stop)

    def _dist(self, X: Features) -> Any:
        return self.model.pred_dist(X, max_iter=self.model.best_val_loss_itr + 1)

    def moments(self, X: Features) -> tuple[np.ndarray, np.ndarray]:
        dist = self._dist(X)
        if self.model.multi_output:
            return dist.loc, np.sqrt(np.diagonal(dist.cov, axis1=1, axis2=2))
        return dist.loc, dist.scale

    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray:
        return self._dist(X).logpdf(z)


def category_codes(X: pd.DataFrame) -> pd.DataFrame:
    """CatBoost refuses a missing category; its code, -1, is one more level."""
    categorical = X.select_dtypes("category")
    return X.assign(**{name: X[name].cat.codes.astype("category") for name in categorical})


class CatBoost(GaussianPeer):
    packages = ("catboost",)

    @staticmethod
    def make_encoder() -> FunctionTransformer:
        return FunctionTransformer(category_codes)

    def train(self, X: pd.DataFrame, z: np.ndarray) -> None:
        from catboost import CatBoostRegressor

        X_fit, X_stop, z_fit, z_stop = hold_out(X, z)
        self.model = CatBoostRegressor(
            loss_function="RMSEWithUncertainty",
            iterations=3000,
            learning_rate=0.03,
            early_stopping_rounds=100,
            cat_features=list(X.select_dtypes("category")),
            thread_count=joblib.cpu_count(),
            random_seed=0,
            verbose=False,
            allow_writing_files=False,
        ).fit(X_fit, z_fit, eval_set=(X_stop, z_stop))

    def moments(self, X: Features) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.model.predict(X, prediction_type="RMSEWithUncertainty").T
        return mean, np.sqrt(variance)


class QuantileForest(Peer):
    packages = ("quantile-forest",)

    def train(self, X: Features, z: np.ndarray) -> None:
        from quantile_forest import RandomForestQuantileRegressor

        self.model = RandomForestQuantileRegressor(
            300, min_samples_leaf=3, n_jobs=joblib.cpu_count(), random_state=0
        ).fit(X, z)

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        return self.model.predict(X, quantiles=levels.tolist()).T

    def z_logpdf(self, X: Features, z: np.ndarray) -> None:
        return None
