"""A multilayer perceptron with a linear path to the head's locations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from condflow.nn.heads import Head
from condflow.numerics.arrays import Array, Floats, namespace
from condflow.numerics.primitives import add_to_rows, product, silu, tanh
from condflow.persistence.registry import stored


def _elu(x: Array) -> Array:
    xp = namespace(x)
    return xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0.0)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": silu,
    "relu": lambda x: namespace(x).maximum(x, 0.0),
    "tanh": tanh,
    "elu": _elu,
}


class Parts(NamedTuple):
    """Views into a vector of weights. Every matrix keeps its biases in its first column."""

    layers: list[Array]
    skip: Array
    shared: Array


@stored("Network")
@dataclass(frozen=True)
class MLP:
    """The shape of a network. Its weights are one vector, or a stack (M, size) of them.

    The first input is the constant 1, which takes the place of biases. With all weights in one
    vector, a training step compiles to far fewer kernels.
    """

    width: int
    hidden_sizes: tuple[int, ...]
    activation: str
    head: Head

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        inputs = [self.width, *(size + 1 for size in self.hidden_sizes)]
        layers = zip([*self.hidden_sizes, self.head.n_raw], inputs, strict=True)
        return [*layers, (self.head.n_targets, self.width), (self.head.n_shared,)]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes))

    def parts(self, weights: Array) -> Parts:
        shapes = self._shapes
        ends = list(accumulate(map(math.prod, shapes)))
        pieces = namespace(weights).split(weights, ends[:-1], axis=-1)
        *layers, skip, shared = (
            piece.reshape(*weights.shape[:-1], *shape)
            for piece, shape in zip(pieces, shapes, strict=True)
        )
        return Parts(layers, skip, shared)

    def initial_weights(self, used: Floats, shared: Floats, rng: np.random.Generator) -> Floats:
        """`used` scales the inputs. The last layer is zero: the head's identity."""
        weights = np.zeros(self.size)
        parts = self.parts(weights)
        for depth, layer in enumerate(parts.layers[:-1]):
            counted = np.ones(layer.shape[1]) if depth else used
            layer[:] = rng.normal(size=layer.shape) * counted / math.sqrt(counted @ counted)
            layer[:, 0] = rng.uniform(-0.5, 0.5, len(layer))
        parts.shared[:] = shared
        return weights

    def raw(self, parts: Parts, x: Array, dropout_mask: Array | None = None) -> Array:
        """The head's parameters (..., n_raw, n) for inputs (width, n)."""
        xp, hidden = namespace(x, parts.skip), x
        units = pairwise(accumulate(self.hidden_sizes, initial=0))
        for layer, (first, last) in zip(parts.layers, units, strict=False):
            hidden = ACTIVATIONS[self.activation](product(layer, hidden))
            if dropout_mask is not None:
                hidden = hidden * dropout_mask[first:last]
            hidden = xp.concatenate(
                [xp.ones_like(hidden[..., :1, :], dtype=x.dtype), hidden], axis=-2
            )
        raw = product(parts.layers[-1], hidden)
        return add_to_rows(raw, self.head.slots.location, parts.skip @ x)
