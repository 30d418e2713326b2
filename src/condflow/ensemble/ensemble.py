"""Trained networks, and the density that they predict together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from condflow.distribution.density import Density
from condflow.ensemble.recipes import Recipe
from condflow.features.base_learners import Scouts
from condflow.features.imputation import StandIns
from condflow.features.inputs import Inputs
from condflow.nn.batched_mlp import Stack
from condflow.nn.mlp import Network
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import DropsCaches, stored


@stored("Progress")
@dataclass(frozen=True)
class Progress:
    """One point of a training curve. The losses are on the target's standard scale."""

    recipe: str
    epoch: float
    train_nll: float
    validation_nll: float


@stored("Outcome")
@dataclass(frozen=True)
class Outcome:
    """How a recipe fared. Its networks are in the model if its weight is above zero."""

    recipe: Recipe
    weight: float
    epochs: float
    validation_nll: float
    widening: float  # the factor on its scales


@stored("Ensemble")
@dataclass(frozen=True)
class Ensemble(DropsCaches):
    inputs: Inputs
    scouts: Scouts | None
    stand_ins: StandIns
    network: Network
    stack: NDArray[np.float32]  # (M, size)
    widenings: Floats  # (M,)
    weights: Floats  # (M,), summing to 1

    @cached_property
    def _networks(self) -> Stack:
        # In single precision, BLAS would round a row's answer by its place in the batch.
        return Stack(self.network, self.stack.astype(float))

    @cached_property
    def _each_network(self) -> list[Stack]:
        return [Stack(self.network, weights[None].astype(float)) for weights in self.stack]

    @property
    def floats_per_row(self) -> int:
        return 2 * len(self.stack) * self.network.head.n_raw + self.inputs.width

    def density(self, columns: Floats) -> Density:
        raw = self._networks.raw(self.inputs.transform(columns, self.scouts, float, "F"))
        unknown = self.stand_ins.needed(columns)
        if unknown.any():
            rows = np.flatnonzero(unknown.any(axis=1))
            for member, values in enumerate(self.stand_ins.values):
                filled = np.where(unknown[rows], values, columns[rows])
                x = self.inputs.transform(filled, self.scouts, float, "F")
                raw[:, member, rows] = self._each_network[member].raw(x)[:, 0]
        shared = self._networks.shared
        return self.network.head.density(raw, shared, self.widenings[:, None], self.weights)
