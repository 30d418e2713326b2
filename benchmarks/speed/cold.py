"""A first default fit in a new process. Each library is imported only while the clock runs."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.measuring import Cases, Figures, in_new_process, scaled, timed
from benchmarks.speed.tables import arrays


def _condflow(n_features: int) -> Any:
    from condflow import NormalizingFlowNetwork

    return NormalizingFlowNetwork(random_state=0)


def _cde(epochs: int, n_features: int) -> Any:
    from cde.density_estimator import NormalizingFlowEstimator

    return NormalizingFlowEstimator("nfn", n_features, 1, n_training_epochs=epochs, random_seed=0)


def _first_fit(make: Callable[[int], Any]) -> Figures:
    X, y = arrays("concrete")
    starting, model = timed(lambda: make(X.shape[1]))
    fitting, _ = timed(lambda: model.fit(X, y))
    return {"import": starting, "fit": fitting, "seconds": starting + fitting}


def cold(scale: float) -> Cases:
    with TemporaryDirectory() as cache:
        yield "condflow, nothing cached", in_new_process(_first_fit, _condflow, cache=cache)
        yield "condflow, disk cache", in_new_process(_first_fit, _condflow, cache=cache)
    default_epochs = scaled(1000, scale, least=1)
    yield "cde", in_new_process(_first_fit, partial(_cde, default_epochs))
