"""Shuffled, freshly noised batches for one network."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples
from condflow.data.folds import Indices
from condflow.ensemble.recipes import Recipe, Schedule
from condflow.nn.mlp import Network
from condflow.numerics.arrays import Floats
from condflow.training import optimizer as steps

Floats32 = NDArray[np.float32]

CALL_FLOATS = 2**20  # of inputs, in one call of the compiled program
MAX_CALL_STEPS = 64
WARM_UP_STEPS = 20
DECAY_SHARE = 0.5  # the learning rate falls to zero over this last share of the steps
AVERAGED_SHARE = 0.15  # the running average spans about this share of the steps so far


class Table(NamedTuple):
    """The rows as the networks see them."""

    x: Floats32
    lower: Floats32
    upper: Floats32 | None  # None if every observation is a point
    points: Floats32
    weights: Floats32

    @classmethod
    def of(cls, x: Floats32, parts: list[Examples]) -> Self:
        def joined(name: str) -> Floats32:
            return np.concatenate([getattr(part, name) for part in parts], dtype=np.float32)

        intervals = any((part.lower != part.upper).any() for part in parts)
        upper = joined("upper") if intervals else None
        return cls(x, joined("lower"), upper, joined("points"), joined("weights"))


def dequantised(
    lower: Floats32, upper: Floats32 | None, rng: np.random.Generator
) -> tuple[Floats32, Floats32 | None]:
    """Several targets have no CDF to difference, so each is drawn from within its interval."""
    if upper is None or lower.shape[-1] == 1:
        return lower, upper
    return lower + (upper - lower) * rng.random(lower.shape, dtype=np.float32), None


@dataclass
class Feeder:
    network: Network
    recipe: Recipe
    schedule: Schedule
    noisy: slice  # the inputs that get `x_noise`
    rows: Indices
    rng: np.random.Generator
    queue: Indices = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    @property
    def capacity(self) -> int:
        """How many steps one call of the program can take."""
        floats = self.schedule.batch_size * self.network.width
        return min(max(CALL_FLOATS // floats, 1), MAX_CALL_STEPS)

    def batches(self, table: Table, done: int, n_steps: int) -> steps.Batches:
        """The next `n_steps` batches after `done` steps. The rest of the capacity is never read."""
        recipe, size = self.recipe, self.schedule.batch_size
        rows = self._next_rows(n_steps * size).reshape(n_steps, size)
        x = self._buffer(size, self.network.width)
        table.x.take(rows, axis=0, out=x[:n_steps], mode="clip")
        numbers = x[:n_steps, :, self.noisy]
        if recipe.x_noise:
            numbers += recipe.x_noise * self._normal(numbers.shape)
        y, upper = dequantised(
            table.lower[rows], None if table.upper is None else table.upper[rows], self.rng
        )
        shift = recipe.y_noise * self._normal(y.shape) if recipe.y_noise else 0.0
        jitter = self._normal((n_steps, self.network.size)) if self.schedule.bayesian else None
        return steps.Batches(
            x,
            self._padded(y + shift),
            None if upper is None else self._padded(upper + shift),
            self._padded(table.weights[rows] / size),
            self._dice() if self.schedule.with_dropout else None,
            None if jitter is None else self._padded(jitter),
            self._padded(self._clock(done + 1.0 + np.arange(n_steps))),
        )

    def copy(self) -> Self:
        return replace(self, rng=deepcopy(self.rng))

    def turn_to(self, rows: Indices) -> None:
        self.rows, self.queue = rows, rows[:0]

    def _next_rows(self, count: int) -> Indices:
        """One shuffled epoch after another; a batch may span two."""
        if (short := count - len(self.queue)) > 0:
            epochs = np.tile(self.rows, (math.ceil(short / len(self.rows)), 1))
            self.queue = np.concatenate([self.queue, self.rng.permuted(epochs, axis=1).ravel()])
        rows, self.queue = self.queue[:count], self.queue[count:]
        return rows

    def _clock(self, step: np.ndarray) -> Floats:
        total = self.schedule.n_steps
        rising = step / min(WARM_UP_STEPS, total / 4)
        falling = np.maximum(total + 1 - step, 0.0) / (DECAY_SHARE * total)
        rate = self.recipe.learning_rate * np.minimum(np.minimum(rising, falling), 1.0)
        debias = np.sqrt(1 - steps.MEMORY**step) / (1 - steps.MOMENTUM**step)
        return np.column_stack([rate, debias, 1 / (1 + AVERAGED_SHARE * (step - 1))])

    def _normal(self, shape: tuple[int, ...]) -> Floats32:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def _dice(self) -> NDArray[np.uint16]:
        shape = (self.capacity, sum(self.network.hidden_sizes), self.schedule.batch_size)
        bits = self.rng.bit_generator.random_raw(math.prod(shape) // 4 + 1)
        return np.asarray(bits).view(np.uint16)[: math.prod(shape)].reshape(shape)

    def _padded(self, values: np.ndarray) -> Floats32:
        buffer = self._buffer(*values.shape[1:])
        buffer[: len(values)] = values
        return buffer

    def _buffer(self, *shape: int) -> Floats32:
        """Aligned to 64 bytes, which lets JAX use it without a copy."""
        size = self.capacity * math.prod(shape)
        memory = np.empty(size + 16, dtype=np.float32)
        start = -memory.ctypes.data % 64 // 4
        return memory[start : start + size].reshape(self.capacity, *shape)
