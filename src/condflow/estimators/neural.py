"""What the three networks share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import Parallel

from condflow.data.examples import Examples, Stream
from condflow.data.exposures import check_exposures
from condflow.data.frequencies import unaggregated
from condflow.data.observations import read_groups
from condflow.data.schema import Schema
from condflow.distribution.density import Density, Rows
from condflow.ensemble import frequency
from condflow.ensemble.constrained import Constrained
from condflow.ensemble.plan import Plan
from condflow.estimators import exposure
from condflow.estimators.base import DensityEstimator
from condflow.estimators.constraints import Constraints
from condflow.estimators.latent_rows import Observed, is_truncated, on_latent_axes
from condflow.estimators.settings import check_settings
from condflow.features.base_learners import BaseLearners
from condflow.nn.heads import Head
from condflow.nn.offset_heads import CountHead, ShiftedHead
from condflow.numerics.arrays import Floats
from condflow.numerics.thread_limits import one_blas_thread
from condflow.targets.outliers import set_outliers_apart
from condflow.targets.target import Target, TargetSpace, is_auto

if TYPE_CHECKING:
    from condflow.ensemble.fitting import Fitted
    from condflow.io.parquet import ParquetPaths

Noise = float | str | tuple[float, float]


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkEstimator(DensityEstimator):
    """The settings of all networks. What stays "auto" is chosen from the training rows.

    Parameters
    ----------
    effort : "fast", "balanced" or "best": how much time the automatic choices may take.
    target : the kind of target: "auto", "continuous" or a `Target`.
    exposure : the name or position of a column, such as the time at risk, to which the mean is
        proportional. The target must be a count, or a loss with a mass at zero.
    monotonic_cst : {column: 1 or -1}, or a sign for each column. Every quantile of every row rises
        (1) or falls (-1) with these columns, beyond the training range too.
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
    exposure_ : with `exposure`, the position of its column.
    severity_ : with `exposure` and a loss, the networks for its amount.
    dependence_ : how the training rows were found to depend on each other, or None.
    """

    effort: str = "balanced"
    target: Any = "auto"
    exposure: str | int | None = None
    monotonic_cst: Any = None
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
        for name in ("exposure", "monotonic_cst"):
            if getattr(self, name) is not None:
                raise ValueError(f"fit_parquet does not support {name}. Use fit, on a sample.")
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

    def _constraints(self, schema: Schema) -> Constraints:
        return Constraints.of(self.monotonic_cst, self.exposure, schema)

    def _check_request(self, schema: Schema, rows: Observed, held: Observed | None) -> None:
        check_settings(self.get_params(deep=False))
        asked = self._constraints(schema).stated + ["truncation"] * is_truncated(rows, held)
        if asked and len(names := rows.observations.names) > 1:
            raise ValueError(f"{asked[0]} needs a single target, not {list(names)}.")
        asked += ["y_noise"] * (not is_auto(self.y_noise) and self.y_noise != 0)
        if len(clash := [name for name in asked if name != "monotonic_cst"]) > 1:
            raise ValueError(f"{clash[0]} does not work together with {clash[1]}.")

    def _fit_rows(self, schema: Schema, rows: Observed, groups: Any, held: Observed | None) -> Self:
        if (column := self._constraints(schema).exposure) is None:
            return super()._fit_rows(schema, rows, groups, held)
        for part in filter(None, (rows, held)):
            name, counted = schema.columns[column].name, part.observations.weights > 0
            check_exposures(name, part.columns[:, column], counted)
        kind = exposure.settle(self.target, rows.observations)
        if groups is None and self._splits_freely():
            rows = Observed(*unaggregated(*rows))
        train = exposure.counts_of(rows, kind, read_groups(groups, len(rows.columns)))
        validation = exposure.counts_of(held, kind) if held else None
        with self._draft(schema, exposure.plain_space(kind), rows.observations.names) as draft:
            draft.exposure_ = column
            claims = draft._fit_frequency(train, validation, column, binary=not kind.step)
            if not kind.step:
                if held and validation and validation.lower.any():
                    predicted = draft.ensemble_.density(validation.columns).marginal(0)
                    held = exposure.severities_of(held, predicted.mean())
                else:
                    held = None
                draft._fit_severity(exposure.severities_of(rows, claims), groups, held, kind)
        return self

    def _fit_frequency(
        self, train: Examples, validation: Examples | None, column: int, binary: bool
    ) -> Floats:
        """Gives the training rows' expected counts."""
        constrained = Constrained.of(train.columns, *self._constraints(self.schema_))
        with one_blas_thread():
            constrained = frequency.with_glm(constrained, self.schema_, train, column, binary)
        train = frequency.with_residuals(constrained, train, binary)
        validation = validation and frequency.with_residuals(constrained, validation, binary)
        fitted, plan = self._train(
            CountHead(constrained.sizes, binary), train, validation, None, constrained
        )
        self._keep(fitted, plan, {})
        assert fitted.counts is not None
        return fitted.counts

    def _fit_severity(
        self, rows: Observed, groups: Any, held: Observed | None, kind: Target
    ) -> None:
        amounts = replace(kind, masses=None)
        space, train, validation = on_latent_axes(amounts, self.schema_, rows, groups, held, False)
        self.target_space_ = space
        fitted, _, head_settings = self._train_own_head(train, validation, None)
        self.severity_ = fitted.ensemble
        self.settings_.update(head_settings)
        self.target_space_ = TargetSpace((replace(kind, warp=space.targets[0].warp),), fitted.axes)

    def _fit(
        self, train: Examples, validation: Examples | None, stream: Stream | None = None
    ) -> None:
        self._keep(*self._train_own_head(train, validation, stream))

    def _train_own_head(
        self, train: Examples, validation: Examples | None, stream: Stream | None
    ) -> tuple["Fitted", Plan, dict[str, Any]]:
        (head, head_settings), constrained = self._head(train), None
        constraints, truncated = self._constraints(self.schema_), train.context is not None
        if constraints.stated or truncated:
            with one_blas_thread():
                constrained = Constrained.of(train.columns, *constraints)
                constrained = constrained.with_additive_fit(self.schema_, train)
            head = ShiftedHead(constrained.sizes, head, truncated)
            train, validation = (
                constrained.applied(train),
                validation and constrained.applied(validation),
            )
        return *self._train(head, train, validation, stream, constrained), head_settings

    def _train(
        self,
        head: Head,
        train: Examples,
        validation: Examples | None,
        stream: Stream | None,
        constrained: Constrained | None,
    ) -> tuple["Fitted", Plan]:
        n_dimensions = train.columns.shape[1] + train.lower.shape[1]
        plan = Plan.of(self.get_params(deep=False), len(train), n_dimensions)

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
                constrained,
            )
        return fitted, plan

    def _keep(self, fitted: "Fitted", plan: Plan, head_settings: dict[str, Any]) -> None:
        self.ensemble_, self.novelty_, self.dependence_ = (
            fitted.ensemble,
            fitted.novelty,
            fitted.dependence,
        )
        self.recipes_, self.history_ = fitted.results, fitted.history
        self.target_space_ = replace(self.target_space_, axes=fitted.axes)
        self.settings_: dict[str, Any] = head_settings | {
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

    def _densities(self, columns: Floats) -> Callable[[Rows], Density]:
        if (column := getattr(self, "exposure_", None)) is None:
            return super()._densities(columns)
        check_exposures(self.schema_.columns[column].name, columns[:, column])
        severity, axes = getattr(self, "severity_", None), self.target_space_.axes
        return partial(exposure.density, self.ensemble_, severity, axes, columns)

    def _floats_per_row(self) -> int:
        severity = getattr(self, "severity_", None)
        return self.ensemble_.floats_per_row + (severity.floats_per_row if severity else 0)
