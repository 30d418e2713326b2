"""Shuffled, freshly noised batches for one network."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples, dequantize
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Array, Index
from condflow.training.recipes import Recipe, Schedule

Floats32 = NDArray[np.float32]

CALL_FLOATS = 2**20  # of inputs, in one call of the compiled program
MAX_CALL_STEPS = 64
ALIGNMENT = 64  # bytes: JAX uses an array that is aligned so without a copy


class TrainingData(NamedTuple):
    """The rows as the networks see them."""

    x: Floats32
    lower: Floats32
    upper: Floats32 | None  # None if every observation is a point
    points: Floats32
    weights: Floats32
    context: Floats32 | None = None

    @classmethod
    def of(cls, x: Floats32, parts: list[Examples]) -> Self:
        def joined(name: str) -> Floats32:
            return np.concatenate([getattr(part, name) for part in parts], dtype=np.float32)

        intervals = any((part.lower != part.upper).any() for part in parts)
        upper = joined("upper") if intervals else None
        context = None if parts[0].context is None else joined("context")
        return cls(x, joined("lower"), upper, joined("points"), joined("weights"), context)

    def targets(self, rows: Index, rng: np.random.Generator) -> tuple[Floats32, Floats32 | None]:
        """Points, or the two ends of a single target's intervals."""
        if self.upper is None:
            return self.lower[rows], None
        if self.lower.shape[1] == 1:
            return self.lower[rows], self.upper[rows]
        return dequantize(self.lower[rows], self.upper[rows], rng), None

    def with_context(self, y: Floats32, rows: Index) -> Floats32:
        """The targets of these rows, followed by what an `OffsetHead` reads of them."""
        return y if self.context is None else np.concatenate([y, self.context[rows]], axis=-1)


class Batches(NamedTuple):
    """Each array has the steps on its first axis."""

    x: Array  # (rows, width)
    y: Array  # (rows, d), and any context
    upper: Array | None  # None if every observation is a point
    weight: Array  # (rows,), summing to about 1
    dropout_noise: Array | None  # (hidden units, rows) of uint16
    weight_noise: Array | None  # a standard normal for each weight of a Bayesian network


@dataclass
class BatchLoader:
    network: MLP
    recipe: Recipe
    schedule: Schedule
    noisy: slice  # the inputs that get `x_noise`
    rows: Index
    rng: np.random.Generator
    queue: Index = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    @property
    def capacity(self) -> int:
        """How many steps one call of the program can take."""
        floats = self.schedule.batch_size * self.network.width
        return min(max(CALL_FLOATS // floats, 1), MAX_CALL_STEPS)

    def batches(self, data: TrainingData, n_steps: int) -> Batches:
        """The next `n_steps` batches. The rest of the capacity is never read."""
        recipe, size = self.recipe, self.schedule.batch_size
        rows = self._next_rows(n_steps * size).reshape(n_steps, size)
        x = self._buffer(size, self.network.width)
        data.x.take(rows, axis=0, out=x[:n_steps], mode="clip")
        numbers = x[:n_steps, :, self.noisy]
        if recipe.x_noise:
            numbers += recipe.x_noise * self._normal(numbers.shape)
        y, upper = data.targets(rows, self.rng)
        shift = recipe.y_noise * self._normal(y.shape) if recipe.y_noise else 0.0
        noise = self._normal((n_steps, self.network.size)) if self.schedule.bayesian else None
        return Batches(
            x,
            self._padded(data.with_context(y + shift, rows)),
            None if upper is None else self._padded(upper + shift),
            self._padded(data.weights[rows] / size),
            self._dropout_noise() if self.schedule.with_dropout else None,
            None if noise is None else self._padded(noise),
        )

    def copy(self) -> Self:
        return replace(self, rng=deepcopy(self.rng))

    def switch_to(self, rows: Index) -> None:
        self.rows, self.queue = rows, rows[:0]

    def _next_rows(self, count: int) -> Index:
        """One shuffled epoch after another; a batch may span two."""
        if (short := count - len(self.queue)) > 0:
            epochs = np.tile(self.rows, (math.ceil(short / len(self.rows)), 1))
            self.queue = np.concatenate([self.queue, self.rng.permuted(epochs, axis=1).ravel()])
        rows, self.queue = self.queue[:count], self.queue[count:]
        return rows

    def _normal(self, shape: tuple[int, ...]) -> Floats32:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def _dropout_noise(self) -> NDArray[np.uint16]:
        """Each raw draw has 64 bits, and so serves four units."""
        shape = (self.capacity, sum(self.network.hidden_sizes), self.schedule.batch_size)
        bits = self.rng.bit_generator.random_raw(math.prod(shape) // 4 + 1)
        return np.asarray(bits).view(np.uint16)[: math.prod(shape)].reshape(shape)

    def _padded(self, values: np.ndarray) -> Floats32:
        buffer = self._buffer(*values.shape[1:])
        buffer[: len(values)] = values
        return buffer

    def _buffer(self, *shape: int) -> Floats32:
        size = self.capacity * math.prod(shape)
        memory = np.empty(size + ALIGNMENT, dtype=np.float32)
        start = -memory.ctypes.data % ALIGNMENT // memory.itemsize
        return memory[start : start + size].reshape(self.capacity, *shape)
