"""The networks' inputs for one fit: of the rows in memory, and of streamed ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from joblib import Parallel
from numpy.typing import NDArray

from condflow.data.examples import Examples, Stream
from condflow.data.folds import Fold, random_folds
from condflow.data.schema import Schema
from condflow.ensemble.plan import Plan
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.features.inputs import Inputs
from condflow.features.screening import relevant_columns
from condflow.features.target_encoding import TargetEncoder, TargetEncoding
from condflow.numerics.arrays import Floats, Index
from condflow.training.batches import TrainingData
from condflow.training.recipes import COLUMNS, SCREENED, Recipe

BASE_LEARNER_FOLDS = 5
SMALL_TABLE = 2000  # rows, below which the base learners can afford twice the folds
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
        x, learners, encodings, streamed = inputs.transform(train.columns, None), None, [], 0.0
        if "base_learners" in reads:
            encoded = x[:, 1 : 1 + encoder.width]
            if stream and len(encoder.categories):
                levels, dense = encoder.levels(train.columns), encoded[:, : encoder.n_dense]
                in_memory = TargetEncoder(encoder, levels, dense, train.points, train.weights)
                tallies = in_memory.tallies(stream)
                streamed = tallies.sum(axis=0)
                encodings = [in_memory.encoding(streamed - fold) for fold in tallies]
            n_folds = BASE_LEARNER_FOLDS * (2 if len(train) < SMALL_TABLE else 1)
            folds, seed = folds or random_folds(train, n_folds, rng), int(rng.integers(2**63))
            learners, x[:, inputs.layout["base_learners"]] = BaseLearners.fit(
                encoder, encoded, train, folds, plan.effort.n_trees, seed, parallel, streamed
            )
        if validation is None:
            return cls(inputs, learners, TrainingData.of(x, [train]), encodings)
        x = np.vstack([x, inputs.transform(validation.columns, learners)])
        return cls(inputs, learners, TrainingData.of(x, [train, validation]), encodings)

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
        """Marks the inputs that a member reads. It screens them on its own training rows."""
        used, layout = np.zeros(self.inputs.width), self.inputs.layout
        used[0] = 1.0
        for kind in recipe.reads:
            if kind == SCREENED:
                used[layout["numbers"]] = self._relevant(rows)
            else:
                used[layout[kind]] = 1.0
        return used

    def _relevant(self, rows: Index) -> NDArray[np.bool_]:
        numbers = self.data.x[:, self.inputs.layout["numbers"]]
        return relevant_columns(numbers, rows, self.data.points, self.data.weights)
