"""The peers that need PyTorch. Each imports its library only when it runs."""

import copy
import math
from typing import Any

import joblib
import numpy as np
from scipy import stats
from scipy.optimize.elementwise import find_root
from sklearn.preprocessing import FunctionTransformer

from benchmarks.accuracy.peer import Features, Peer, hold_out


def seeded_torch() -> Any:
    import torch

    torch.set_num_threads(joblib.cpu_count())
    torch.manual_seed(0)
    return torch


class LightGBMLSS(Peer):
    """Boosts a Gaussian and a Student t, and keeps the one that the stopping rows prefer."""

    packages = ("lightgbmlss", "lightgbm", "torch")
    make_encoder = FunctionTransformer

    def train(self, X: Features, z: np.ndarray) -> None:
        import lightgbm
        from lightgbmlss import model
        from lightgbmlss.distributions.Gaussian import Gaussian
        from lightgbmlss.distributions.StudentT import StudentT

        seeded_torch()
        X_fit, X_stop, z_fit, z_stop = hold_out(X, z)
        settings = {
            "learning_rate": 0.03,
            "num_leaves": 15,
            "feature_fraction": 0.8,
            "max_delta_step": 1.0,  # the likelihood's Hessian can be near zero, or negative
            "num_threads": joblib.cpu_count(),
        }
        candidates = []
        for family in (Gaussian, StudentT):
            candidate = model.LightGBMLSS(family(stabilization="L2", initialize=True))
            candidate.train(
                dict(settings),
                lightgbm.Dataset(X_fit, z_fit),
                num_boost_round=2000,
                valid_sets=[lightgbm.Dataset(X_stop, z_stop)],
                callbacks=[lightgbm.early_stopping(50, verbose=False)],
            )
            candidates.append(candidate)
        self.model = max(candidates, key=lambda m: self._dist(m, X_stop).logpdf(z_stop).mean())

    @staticmethod
    def _dist(model: Any, X: Features) -> Any:
        parameters = model.predict(X, pred_type="parameters", n_samples=1).astype(float)
        family = stats.t if "df" in parameters else stats.norm
        return family(**{name: column.to_numpy() for name, column in parameters.items()})

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        return self._dist(self.model, X).ppf(levels[:, None])

    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray:
        return self._dist(self.model, X).logpdf(z)


class Cde(Peer):
    packages = ("cde", "torch")

    def train(self, X: Features, z: np.ndarray) -> None:
        from cde.density_estimator import NormalizingFlowEstimator

        seeded_torch()
        epochs = min(1000, 4000 // math.ceil(len(z) / 256))
        self.model = NormalizingFlowEstimator(
            "nfn", X.shape[1], 1, n_training_epochs=epochs, random_seed=0
        )
        self.model.fit(X, z)

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        """Roots of its CDF, searched on an arcsinh axis: its own quantiles stop at a limit."""

        def excess(t: np.ndarray, row: np.ndarray, level: float) -> np.ndarray:
            return self.model.cdf(X[row.astype(int)], np.sinh(t)[:, None]) - level

        rows, tolerances = np.arange(len(X)), {"xatol": 1e-5}
        roots = [
            find_root(excess, (-20.0, 20.0), args=(rows, level), tolerances=tolerances).x
            for level in levels
        ]
        return np.sinh(roots)

    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray:
        return self.model.log_pdf(X, z)


class Zuko(Peer):
    """An affine map, then two splines: alone, splines leave whatever lies beyond 5 untouched."""

    packages = ("zuko", "torch")

    def train(self, X: Features, z: np.ndarray) -> None:
        from zuko.flows import MAF, NSF, Flow

        torch = self.torch = seeded_torch()
        X_fit, X_stop, z_fit, z_stop = map(self._tensor, hold_out(X, z[:, None]))
        shape = {"features": 1, "context": X.shape[1], "hidden_features": (64, 64)}
        affine, splines = MAF(transforms=1, **shape), NSF(transforms=2, **shape)
        self.flow = Flow([affine.transform, splines.transform], splines.base)
        optimizer = torch.optim.AdamW(self.flow.parameters(), lr=2e-3, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=8)
        best_loss, best_epoch, best_state = math.inf, 0, None
        for epoch in range(500):
            for batch in torch.randperm(len(z_fit)).split(64 if len(z) < 2000 else 256):
                optimizer.zero_grad()
                (-self.flow(X_fit[batch]).log_prob(z_fit[batch]).mean()).backward()
                torch.nn.utils.clip_grad_norm_(self.flow.parameters(), 5.0)
                optimizer.step()
            with torch.no_grad():
                loss = -self.flow(X_stop).log_prob(z_stop).mean().item()
            schedule.step(loss)
            if loss < best_loss:
                best_loss, best_epoch = loss, epoch
                best_state = copy.deepcopy(self.flow.state_dict())
            if epoch - best_epoch >= 30:
                break
        self.flow.load_state_dict(best_state)
        self.flow.requires_grad_(False)

    def _tensor(self, values: np.ndarray) -> Any:
        return self.torch.tensor(values, dtype=self.torch.float32)

    def z_quantiles(self, X: Features, levels: np.ndarray) -> np.ndarray:
        base = self._tensor(stats.norm.ppf(levels))[:, None, None].expand(-1, len(X), 1)
        return self.flow(self._tensor(X)).transform.inv(base)[..., 0].double().numpy()

    def z_logpdf(self, X: Features, z: np.ndarray) -> np.ndarray:
        return self.flow(self._tensor(X)).log_prob(self._tensor(z[:, None])).double().numpy()
