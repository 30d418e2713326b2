"""What the three networks share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import Parallel

from condflow.data.examples import Examples, Stream
from condflow.distribution.density import Density
from condflow.ensemble.plan import Plan
from condflow.estimators.base import DensityEstimator
from condflow.estimators.settings import check_settings
from condflow.features.base_learners import BaseLearners
from condflow.nn.heads import Head
from condflow.numerics.arrays import Floats
from condflow.numerics.thread_limits import one_blas_thread
from condflow.targets.outliers import set_outliers_apart
from condflow.targets.target import TargetSpace, is_auto

if TYPE_CHECKING:
    from condflow.io.parquet import ParquetPaths

Noise = float | str | tuple[float, float]


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkEstimator(DensityEstimator):
    """The settings of all networks. What stays "auto" is chosen from the training rows.

    Parameters
    ----------
    effort : "fast", "balanced" or "best": how much time the automatic choices may take.
    target : the kind of target: "auto", "continuous" or a `Target`.
    cv : the splits that steer training: a number of folds, a splitter or (train, test) pairs.
    features : "plain" gives the network only the scaled and encoded columns.
    hidden_sizes, activation : the layers' widths; "silu", "relu", "tanh" or "elu".
    x_noise, y_noise : the standard deviation of the noise that every step adds to the standardised
        numeric features and targets: a number, "rule_of_thumb", or (c, k) for
        c n^(-1 / (k + features + targets)).
    dropout, weight_decay, l1 : the share of units dropped, AdamW's decay, and the L1 penalty.
    learning_rate, batch_size, epochs : the peak rate, the rows of a step, and the passes.
    early_stopping : whether held-out rows end training. By default they do unless `epochs` is set.
    n_members : the exact number of networks in the model.
    bayesian : True or "learned_prior" for a mean-field Gaussian posterior on the weights.
    n_jobs : how many members train at once; -1 uses every core. The model does not depend on it.
    random_state : the seed.
    verbose : whether to show a progress bar; by default only on a terminal or in a notebook.

    Attributes
    ----------
    settings_, recipes_, history_ : what was chosen, how each recipe fared, and the training curves.
    target_ : the kind of target.
    dependence_ : how the training rows were found to depend on each other, or None.
    """

    effort: str = "balanced"
    target: Any = "auto"
    cv: Any = "auto"
    features: str = "auto"
    hidden_sizes: str | Sequence[int] = "auto"
    activation: str = "auto"
    x_noise: Noise = "auto"
    y_noise: Noise = "auto"
    dropout: float | str = "auto"
    weight_decay: float | str = "auto"
    l1: float = 0.0
    learning_rate: float | str = "auto"
    batch_size: int | str = "auto"
    epochs: int | str = "auto"
    early_stopping: bool | str = "auto"
    n_members: int | str = "auto"
    bayesian: bool | str = False
    n_jobs: int | None = -1
    random_state: Any = None
    verbose: bool | str = "auto"

    @abstractmethod
    def _head(self, train: Examples) -> tuple[Head, dict[str, Any]]:
        """The head, and the settings of it that were left to be chosen."""

    def fit_parquet(
        self,
        paths: "ParquetPaths",
        target: str | Sequence[str],
        *,
        features: Sequence[str] | None = None,
        weight: str | None = None,
    ) -> Self:
        """Fit on Parquet files, or a folder of them, that need not fit in memory.

        A sample makes the automatic choices, and the networks then train on through the other
        rows. These wait in the temporary folder, at 8 bytes a cell.
        """
        from condflow.io.parquet_stream import ParquetRows

        check_settings(self.get_params(deep=False))
        if not self._splits_freely():
            raise ValueError("fit_parquet shuffles the rows, so cv must be 'auto' or a number.")
        with TemporaryDirectory(prefix="condflow-") as scratch:
            rows = ParquetRows(paths, target, features, weight, Path(scratch), self._rng())
            schema, columns, observations = rows.sample(self.target)
            observations, outliers = set_outliers_apart(observations)
            space = TargetSpace.fit(self.target, observations, outliers)
            with self._draft(schema, space, observations.names) as draft:
                draft._fit(space.examples(columns, observations), None, rows.rest(space))
        return self

    def _splits_freely(self) -> bool:
        return is_auto(self.cv) or isinstance(self.cv, Integral)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(np.random.default_rng(self.random_state).integers(2**63))

    def _fit(
        self, train: Examples, validation: Examples | None, stream: Stream | None = None
    ) -> None:
        settings = self.get_params(deep=False)
        check_settings(settings)
        plan = Plan.of(settings, len(train), train.columns.shape[1] + train.lower.shape[1])
        head, head_settings = self._head(train)

        # Imported here, since loading a model and predicting need no JAX.
        from condflow.ensemble.fitting import fit_ensemble
        from condflow.progress import progress_bar

        with (
            one_blas_thread(),  # the members fill the cores
            Parallel(self.n_jobs, prefer="threads") as parallel,
            progress_bar("Training", self.verbose) as report,
        ):
            fitted = fit_ensemble(
                plan,
                head,
                self.schema_,
                self.target_space_.axes,
                train,
                validation,
                stream,
                self._rng(),
                parallel,
                report,
            )
        self.ensemble_, self.novelty_, self.dependence_ = (
            fitted.ensemble,
            fitted.novelty,
            fitted.dependence,
        )
        self.recipes_, self.history_ = fitted.results, fitted.history
        self.target_space_ = replace(self.target_space_, axes=fitted.axes)
        self.settings_ = head_settings | {
            "hidden_sizes": plan.hidden_sizes,
            "activation": plan.activation,
            "batch_size": plan.batch_size,
            "early_stopping": plan.early_stopping,
            "n_members": plan.n_members or len(self.ensemble_.stack),
        }

    def _learners(self) -> BaseLearners | None:
        learners = self.ensemble_.base_learners
        return learners if learners and learners.process else None

    def _conditional(self) -> Callable[[Floats], Density]:
        return self.ensemble_.density

    def _floats_per_row(self) -> int:
        return self.ensemble_.floats_per_row
