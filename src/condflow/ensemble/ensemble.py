"""Trained networks, and the density that they predict together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from condflow.distribution.density import Density
from condflow.ensemble.constrained import Constrained
from condflow.ensemble.extrapolation import Extrapolation
from condflow.ensemble.gate import Gate
from condflow.ensemble.widening import widened
from condflow.features.base_learners import BaseLearners
from condflow.features.imputation import MultipleImputation
from condflow.features.inputs import Inputs
from condflow.nn.batched_mlp import BatchedMLP
from condflow.nn.mlp import MLP
from condflow.nn.offset_heads import OffsetHead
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
    extrapolation: Extrapolation | None = None
    gate: Gate | None = None
    constrained: Constrained | None = None  # with these, the head is an `OffsetHead`

    @cached_property
    def _networks(self) -> BatchedMLP:
        # In single precision, BLAS would round a row's answer by its place in the batch.
        return BatchedMLP(self.network, self.stack.astype(float))

    @cached_property
    def _each_network(self) -> list[BatchedMLP]:
        return self._one_by_one(self.stack)

    @cached_property
    def _twins(self) -> BatchedMLP:
        assert self.gate
        return BatchedMLP(self.network, self.gate.twins.astype(float))

    @cached_property
    def _each_twin(self) -> list[BatchedMLP]:
        assert self.gate
        return self._one_by_one(self.gate.twins)

    def _one_by_one(self, stack: np.ndarray) -> list[BatchedMLP]:
        return [BatchedMLP(self.network, weights[None].astype(float)) for weights in stack]

    @property
    def floats_per_row(self) -> int:
        return 2 * len(self.stack) * self.network.head.n_raw + self.inputs.width

    def density_of_inputs(self, x: np.ndarray, context: Floats | None = None) -> Density:
        """For rows that are already encoded, as the training rows are."""
        return self._density(BatchedMLP(self.network, self.stack).raw(x), context)

    def _density(self, raw: np.ndarray, context: Floats | None) -> Density:
        head = self.network.head
        parameters = raw, self._networks.shared, self.log_temperatures[..., None], self.weights
        if context is not None and isinstance(head, OffsetHead):
            return head.density_given(*parameters, context.T)
        return head.density(*parameters)

    def density(self, columns: Floats) -> Density:
        context = None
        if self.constrained:
            context, columns = self.constrained.context(columns), self.constrained.hide(columns)
        if self.extrapolation is None:
            return self._density(self._raw(columns), context)
        inside, rows = self.extrapolation.within_range(columns)
        raw = self._raw(inside)
        if len(rows) and self.extrapolation.effects:
            centre, spread = self._centre_and_spread(raw[..., rows])
            change = self.extrapolation.continued(
                columns[rows], inside[rows], centre, self._tempered(spread)
            )
            raw[..., rows] = widened(self.network.head, raw[..., rows], centre, spread, *change)
        return self._density(raw, context)

    def centres_and_spreads(self, columns: Floats) -> tuple[Floats, Floats]:
        """About the whole ensemble's latent mean and standard deviation, of shape (d, n)."""
        with np.errstate(all="ignore"):
            centre, spread = self._centre_and_spread(self._raw(columns))
        mean = self.weights @ centre
        squares = self._tempered(spread) ** 2 + (centre - mean[:, None]) ** 2
        return mean, np.sqrt(self.weights @ squares)

    def _tempered(self, spread: Floats) -> Floats:
        return spread * np.exp(self.log_temperatures[..., None])

    def _centre_and_spread(self, raw: np.ndarray) -> tuple[Floats, Floats]:
        return self.network.head.centre_and_spread(raw.astype(float), self._networks.shared)

    def _inputs(self, columns: Floats) -> np.ndarray:
        needed = self.gate or self._networks.reads[self.inputs.layout["base_learners"]].any()
        return self.inputs.transform(columns, self.base_learners if needed else None, float, "F")

    def _raw(self, columns: Floats) -> np.ndarray:
        """The head's parameters (n_raw, M, n)."""
        raw, unknown = self._gated(columns), self.imputation.needed(columns)
        if len(rows := np.flatnonzero(unknown.any(axis=1))):
            raw[..., rows] = self._imputed(columns[rows], unknown[rows])
        return raw

    def _gated(self, columns: Floats, member: int | None = None) -> np.ndarray:
        """The parameters of all networks or of one, each mixed with its twin's by the gate."""
        x = self._inputs(columns)
        raw = (self._networks if member is None else self._each_network[member]).raw(x)
        if self.gate and len(rows := np.flatnonzero(shares := self.gate.shares(columns, x))):
            twins = self._twins if member is None else self._each_twin[member]
            far = self.gate.twins_raw(twins, self.inputs, columns[rows], x[rows])
            raw[..., rows] += shares[rows] * (far - raw[..., rows])
        return raw

    def _imputed(self, columns: Floats, unknown: np.ndarray) -> np.ndarray:
        """Each member's parameters for its own imputation, spread as widely as all of them are."""
        imputation, head, size = self.imputation, self.network.head, len(self.stack)
        members = np.arange(len(imputation.values)) % size  # there may be more imputations
        raws = [
            self._gated(np.where(unknown, values, columns), member)[:, 0]
            for member, values in zip(members.tolist(), imputation.values, strict=True)
        ]
        raw = np.stack(raws, axis=1)
        if imputation.kept == 1:
            return raw[:, :size]
        centre, spread = head.centre_and_spread(raw, self._networks.shared[:, members])
        offsets = centre - centre.mean(axis=1, keepdims=True)
        wanted = (offsets**2).mean(axis=1, keepdims=True) * imputation.inflation(columns)

        # The members keep part of their offsets, about the mean of all imputations. What their
        # variance then lacks goes into each one's spread. Fixed kernels cannot be moved.
        raw, centre, spread, offsets = (part[:, :size] for part in (raw, centre, spread, offsets))
        kept = imputation.kept if head.slots.location.size else 0.0
        balanced = kept * (offsets - (self.weights @ offsets)[:, None])
        lacking = np.maximum(wanted - (self.weights @ balanced**2)[:, None], 0.0)
        factor = np.sqrt(1 + lacking / self._tempered(spread) ** 2)
        return widened(head, raw, centre, spread, balanced - offsets, factor)
