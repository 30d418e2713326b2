"""Trained networks, and the density that they predict together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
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

MIN_GAPS, TESTED_GAPS, MAX_TESTED = (
    5,
    40,
    30,
)  # rows of a column that tell what its gaps mean; columns
CHANCE = 3.0  # standard errors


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
        return [BatchedMLP(self.network, weights[None].astype(float)) for weights in self.stack]

    @cached_property
    def _twins(self) -> BatchedMLP:
        assert self.gate
        return BatchedMLP(self.network, self.gate.twins.astype(float))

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
        if len(rows) and len(self.extrapolation.measured):
            now = self._centre_and_spread(raw[..., rows])
            change = self.extrapolation.continued(columns[rows], inside[rows], *now)
            raw[..., rows] = widened(self.network.head, raw[..., rows], *now, *change)
        return self._density(raw, context)

    def centres_and_spreads(self, columns: Floats) -> tuple[Floats, Floats]:
        """About the whole ensemble's latent mean and standard deviation, of shape (d, n)."""
        with np.errstate(all="ignore"):
            centre, spread = self._centre_and_spread(self._raw(columns))
        mean = self.weights @ centre
        return mean, np.sqrt(self.weights @ (spread**2 + (centre - mean[:, None]) ** 2))

    def with_informative_gaps(self, train: Examples) -> Self:
        """Leaves a column's gaps to the networks if its training rows contradict the imputation.

        That a value is missing may say more than any value would: there is no garage to date.
        """
        gaps, imputed = np.isnan(train.columns), self.imputation.for_missing.copy()
        counts = gaps.sum(axis=0) * imputed
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= MIN_GAPS)]
        imputed[order[MAX_TESTED:]] = False
        for j in order[:MAX_TESTED]:
            rows = np.flatnonzero(gaps[:, j])[subsample(counts[j], TESTED_GAPS)]
            centre, spread = self.centres_and_spreads(train.columns[rows])
            z = (train.points[rows].T - centre) / spread
            errors = np.abs([z.mean(axis=1), np.log((z**2).mean(axis=1) + 1e-9) / np.sqrt(2)])
            imputed[j] = errors.max() * np.sqrt(len(rows)) < CHANCE
        return replace(self, imputation=replace(self.imputation, for_missing=imputed))

    def _centre_and_spread(self, raw: np.ndarray) -> tuple[Floats, Floats]:
        return self.network.head.centre_and_spread(raw.astype(float), self._networks.shared)

    def _inputs(self, columns: Floats) -> np.ndarray:
        needed = self.gate or self._networks.reads[self.inputs.layout["base_learners"]].any()
        return self.inputs.transform(columns, self.base_learners if needed else None, float, "F")

    def _raw(self, columns: Floats) -> np.ndarray:
        """The head's parameters (n_raw, M, n)."""
        x, unknown = self._inputs(columns), self.imputation.needed(columns)
        raw = self._networks.raw(x)
        if len(rows := np.flatnonzero(unknown.any(axis=1))):
            raw[..., rows] = self._imputed(columns[rows], unknown[rows])
        if self.gate and len(rows := np.flatnonzero(shares := self.gate.shares(columns, x))):
            far = self._twins.raw(x[rows])
            if horizon := self.gate.horizon:
                horizons = horizon.of(columns[rows])
                factor = np.where(horizons > 0, horizon.factor(horizons), 1.0)
                centre, spread = self._centre_and_spread(far)
                far = widened(
                    self.network.head, far, centre, spread, 0 * centre, factor + 0 * centre
                )
            raw[..., rows] += shares[rows] * (far - raw[..., rows])
        return raw

    def _imputed(self, columns: Floats, unknown: np.ndarray) -> np.ndarray:
        """Each member's parameters for its own imputation, spread as widely as all of them are."""
        raws, size = [], len(self.stack)
        for index, values in enumerate(self.imputation.values):
            x = self._inputs(np.where(unknown, values, columns))
            raws.append(self._each_network[index % size].raw(x)[:, 0])
        raw, kept = np.stack(raws, axis=1), self.imputation.kept
        shared = self._networks.shared[:, np.arange(len(raws)) % size]
        centre, spread = self.network.head.centre_and_spread(raw.astype(float), shared)
        wanted, offsets = (
            centre.var(axis=1, keepdims=True),
            centre - centre.mean(axis=1, keepdims=True),
        )
        raw, centre, spread, offsets = (part[:, :size] for part in (raw, centre, spread, offsets))
        if kept == 1:
            return raw
        balanced = (
            kept
            * (offsets - (self.weights @ offsets)[:, None])
            * bool(self.network.head.slots.location.size)
        )
        lacking = np.maximum(wanted - (self.weights @ balanced**2)[:, None], 0.0)
        factor = np.sqrt(1 + lacking / spread**2)
        return widened(self.network.head, raw, centre, spread, balanced - offsets, factor)
