"""The networks' inputs for one fit: of the rows in memory, and of streamed ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from joblib import Parallel
from numpy.typing import NDArray
from scipy.optimize import nnls

from condflow.data.examples import Examples, Stream
from condflow.data.folds import Fold
from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.ensemble.plan import Plan
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.features.gaussian_process import GaussianProcess
from condflow.features.inputs import Inputs
from condflow.features.screening import relevant_columns
from condflow.features.target_encoding import TargetEncoder, TargetEncoding
from condflow.numerics.arrays import Floats, Index
from condflow.training.batches import TrainingData
from condflow.training.recipes import COLUMNS, SCREENED, Recipe

FULL_GAIN, WORTH_ROWS = 0.01, 50_000  # of the squared error; that it is measured on
MIN_RELEVANCE = 0.05  # no input is scaled down further
MIN_IRRELEVANT = 16  # numeric columns, for screening to pay


@dataclass(frozen=True)
class Features:
    inputs: Inputs
    base_learners: BaseLearners | None
    data: TrainingData  # the training rows, with out-of-fold predictions; then any validation rows
    stream_encodings: list[TargetEncoding]  # for each fold of a stream, from all other rows

    @classmethod
    def fit(
        cls,
        plan: Plan,
        schema: Schema,
        train: Examples,
        validation: Examples | None,
        stream: Stream | None,
        folds: list[Fold] | None,
        rng: np.random.Generator,
        parallel: Parallel,
    ) -> Self:
        encoder = Encoder.fit(schema, train.columns, train.weights)
        reads = {kind for recipe in plan.recipes for kind in recipe.reads}
        n_outputs = BaseLearners.n_outputs(encoder, train.lower.shape[1])
        plain = reads == set(COLUMNS)
        inputs = Inputs.plain(encoder) if plain else Inputs.rich(encoder, train.columns, n_outputs)
        x, learners, encodings, streamed = (
            inputs.transform(train.columns, None),
            None,
            [],
            0.0 if stream else None,
        )
        if "base_learners" in reads:
            encoded = x[:, 1 : 1 + encoder.width]
            if stream and len(encoder.categories):
                levels, dense = encoder.levels(train.columns), encoded[:, : encoder.n_dense]
                in_memory = TargetEncoder(encoder, levels, dense, train.points, train.weights)
                tallies = in_memory.tallies(stream)
                streamed = tallies.sum(axis=0)
                encodings = [in_memory.encoding(tallies.sum(axis=0) - fold) for fold in tallies]
            learners, outputs = BaseLearners.fit(
                encoder,
                encoded,
                train,
                folds,
                plan.effort.n_trees,
                rng,
                parallel,
                streamed,
                n_processes=plan.effort.n_processes,
            )
            x[:, inputs.layout["base_learners"]][:, : outputs.shape[1]] = outputs
        if validation is None:
            return cls(inputs, learners, TrainingData.of(x, [train]), encodings)
        x = np.vstack([x, inputs.transform(validation.columns, learners)])
        return cls(inputs, learners, TrainingData.of(x, [train, validation]), encodings)

    def for_folds(
        self,
        folds: list[Fold],
        train: Examples,
        plan: Plan,
        rng: np.random.Generator,
        parallel: Parallel,
        same_rows: bool,
    ) -> Self:
        """With base learners of `train`, and their predictions out of these folds.

        `same_rows` says that its columns and targets are still those that these features have.
        """
        x = self.data.x.copy() if same_rows else self.inputs.transform(train.columns, None)
        encoder = self.inputs.encoder
        covariance = self.process.covariance if self.process and same_rows else None
        encoded, n_trees = x[:, 1 : 1 + encoder.width], plan.effort.n_trees // 2
        learners, x[:, self._predicted] = BaseLearners.fit(
            encoder, encoded, train, folds, n_trees, rng, parallel, covariance=covariance
        )
        # A line through a short first stretch can run wild, and would swamp all other rows.
        ridge, y = self.predictions[:, 0], train.points
        x[:, ridge] = x[:, ridge].clip(y.min(axis=0), y.max(axis=0))
        return replace(self, base_learners=learners, data=TrainingData.of(x, [train]))

    def partial_residuals(self, column: int, y: Floats) -> Floats:
        """The targets, less what the ridge makes of all but this numeric column."""
        assert self.base_learners
        x, slot = self.data.x, int(np.searchsorted(self.inputs.encoder.numbers, column))
        own = x[:, [1 + slot]] * self.base_learners.ridge.slopes[slot]
        return y - x[:, self.predictions[:, 0]] + own

    @property
    def process(self) -> GaussianProcess | None:
        return self.base_learners.process if self.base_learners else None

    @property
    def _predicted(self) -> slice:
        return self.inputs.layout["base_learners"]

    @property
    def predictions(self) -> Index:
        """The inputs that are base learners' predictions of each target, the ridge's first."""
        d = self.data.points.shape[1]
        if not self.base_learners:
            return np.empty((d, 0), np.intp)
        return self._predicted.start + BaseLearners.predictions(self.inputs.n_predicted, d)

    @property
    def remoteness(self) -> Index:
        """The inputs that tell how far the nearest training rows are."""
        d = self.data.points.shape[1]
        return self._predicted.start + BaseLearners.remoteness(self.inputs.n_predicted, d)

    @property
    def log_distances(self) -> Floats | None:
        return self.data.x[:, self.remoteness[-1]].astype(float) if self.process else None

    @cached_property
    def relevance(self) -> Floats:
        """Of each column of the table, from 0 to 1."""
        encoder = self.inputs.encoder
        return (
            self.base_learners.relevance(encoder)
            if self.base_learners and self.process
            else np.ones(encoder.n_columns)
        )

    def read_by(self, recipes: list[Recipe]) -> Self:
        """Without the base learners, if none of these recipes reads them."""
        needed = any("base_learners" in recipe.reads for recipe in recipes)
        return self if needed else replace(self, base_learners=None)

    def of_chunk(self, chunk: Examples) -> TrainingData:
        """Streamed rows. Out-of-fold target encoding, so a row never sees its own target."""
        learners, encodings = self.base_learners, self.stream_encodings
        if not (learners and encodings):
            return TrainingData.of(self.inputs.transform(chunk.columns, learners), [chunk])
        x = np.empty((len(chunk), self.inputs.width), np.float32)
        for fold, encoding in enumerate(encodings):
            rows, learners = slice(fold, None, len(encodings)), replace(learners, encoding=encoding)
            x[rows] = self.inputs.transform(chunk.columns[rows], learners)
        return TrainingData.of(x, [chunk])

    def screening_pays(self, rows: Index) -> bool:
        """Whether it would leave out many of the numeric columns, and at least half."""
        if (n_numbers := len(self.inputs.encoder.numbers)) < MIN_IRRELEVANT:
            return False
        n_kept = self._relevant(rows).sum()
        return n_numbers - n_kept >= max(MIN_IRRELEVANT, n_kept)

    def used_by(self, recipe: Recipe, rows: Index) -> Floats:
        """A scale for each input, zero if it is not read. A member screens on its own rows."""
        used, layout = np.zeros(self.inputs.width), self.inputs.layout
        used[0] = 1.0
        for kind in recipe.reads:
            if kind == SCREENED:
                used[layout["numbers"]] = self._relevant(rows)
            else:
                used[layout[kind]] = 1.0
        if self.process:  # so that what matters little starts small and learns slowly
            scales, sources = (
                np.sqrt(self.relevance).clip(min=MIN_RELEVANCE),
                self.inputs.encoder.sources,
            )
            used[1 : 1 + len(sources)] *= scales[sources]
            if pieces := self.inputs.piecewise_linear:
                used[layout["piecewise_linear"]] *= scales[sources[pieces.source]]
            predicted = used[self._predicted]
            predicted[self.data.points.shape[1] :] *= self._worth_of_local_learners
        return used

    @cached_property
    def _worth_of_local_learners(self) -> float:
        """From 0 to 1, by how far they cut the ridge's error. Where they do not, they add noise."""
        rows = subsample(len(self.data.x), WORTH_ROWS)
        y, predictions = self.data.points[rows], self.data.x[rows][:, self.predictions]
        residuals = y - predictions[..., 0]
        gains = [
            1
            - nnls(predictions[:, j, 1:] - predictions[:, j, :1], left)[1] ** 2
            / (left @ left + 1e-9)
            for j, left in enumerate(residuals.T)
        ]
        return float(np.clip(max(gains) / FULL_GAIN, MIN_RELEVANCE, 1.0))

    def _relevant(self, rows: Index) -> NDArray[np.bool_]:
        numbers = self.data.x[:, self.inputs.layout["numbers"]]
        return relevant_columns(numbers, rows, self.data.points, self.data.weights)
