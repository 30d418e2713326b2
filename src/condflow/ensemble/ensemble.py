"""Trained networks, and the density that they predict together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from condflow.distribution.density import Density
from condflow.features.base_learners import BaseLearners
from condflow.features.imputation import MultipleImputation
from condflow.features.inputs import Inputs
from condflow.nn.batched_mlp import BatchedMLP
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import DropsCaches, stored
from condflow.training.recipes import Recipe


@stored("Progress")
@dataclass(frozen=True)
class HistoryPoint:
    """One point of a training curve. The losses are on the target's standard scale."""

    recipe: str
    epoch: float
    train_nll: float
    validation_nll: float


@stored("Outcome", temperature="widening")
@dataclass(frozen=True)
class RecipeResult:
    """How a recipe fared. Its networks are in the model if its weight is above zero."""

    recipe: Recipe
    weight: float
    epochs: float
    validation_nll: float
    temperature: float  # the factor on the standard deviation of its base


@stored("Ensemble", base_learners="scouts", imputation="stand_ins", log_temperatures="widenings")
@dataclass(frozen=True)
class Ensemble(DropsCaches):
    inputs: Inputs
    base_learners: BaseLearners | None
    imputation: MultipleImputation
    network: MLP
    stack: NDArray[np.float32]  # (M, size)
    log_temperatures: Floats  # (d, M), or (M,) for all targets alike
    weights: Floats  # (M,), summing to 1

    @cached_property
    def _networks(self) -> BatchedMLP:
        # In single precision, BLAS would round a row's answer by its place in the batch.
        return BatchedMLP(self.network, self.stack.astype(float))

    @cached_property
    def _each_network(self) -> list[BatchedMLP]:
        return [BatchedMLP(self.network, weights[None].astype(float)) for weights in self.stack]

    @property
    def floats_per_row(self) -> int:
        return 2 * len(self.stack) * self.network.head.n_raw + self.inputs.width

    def density_of_inputs(self, x: np.ndarray) -> Density:
        """For rows that are already encoded, as the training rows are."""
        return self._density(BatchedMLP(self.network, self.stack).raw(x))

    def _density(self, raw: np.ndarray) -> Density:
        shared = self._networks.shared
        return self.network.head.density(
            raw, shared, self.log_temperatures[..., None], self.weights
        )

    def density(self, columns: Floats) -> Density:
        raw = self._networks.raw(self.inputs.transform(columns, self.base_learners, float, "F"))
        unknown = self.imputation.needed(columns)
        if unknown.any():
            rows = np.flatnonzero(unknown.any(axis=1))
            for member, values in enumerate(self.imputation.values):
                filled = np.where(unknown[rows], values, columns[rows])
                x = self.inputs.transform(filled, self.base_learners, float, "F")
                raw[:, member, rows] = self._each_network[member].raw(x)[:, 0]
        return self._density(raw)
