"""What every flow supplies."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Array, Floats

GOLDEN_RATIO = (1 + 5**0.5) / 2


class Slots(NamedTuple):
    """Which raw parameters are the targets' locations and log scales. Each has shape (k, d)."""

    location: NDArray[np.intp]
    log_scale: NDArray[np.intp]

    @staticmethod
    def none(d: int) -> "Slots":
        return Slots(*np.empty((2, 0, d), dtype=np.intp))


class Flow(ABC):
    """An invertible map of d targets. Arrays have the targets first and the rows last.

    `raw` parameters differ by row and come from a network; zeros give the identity, or nearly.
    `shared` parameters are weights that serve all rows.
    """

    elementwise: ClassVar[bool] = False

    @property
    def survives_rounding(self) -> bool:
        """Whether parameters constrained in single precision still make an exact flow."""
        return False

    @abstractmethod
    def n_raw(self, d: int) -> int: ...

    def n_shared(self, d: int) -> int:
        return 0

    def initial_shared(self, d: int, rng: np.random.Generator) -> Floats:
        return np.zeros(self.n_shared(d))

    def slots(self, d: int) -> Slots | None:
        return None

    def for_base(self, deviation: float) -> Self:
        """The flow that keeps this one's promises over a base with that standard deviation."""
        return self

    @abstractmethod
    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Any:
        """Parameters for which the map is invertible, as a named tuple."""

    def piece(self, params: Any, z: Array) -> Any:
        """Parameters that serve as far around the image z as the map is smooth."""
        return params

    @abstractmethod
    def forward(self, params: Any, y: Array) -> tuple[Array, Array]:
        """The image of y, and the log-determinant of the Jacobian there."""

    @abstractmethod
    def inverse(self, params: Any, z: Array) -> Array: ...


def stagger(position: int, size: int, like: Array) -> Array:
    """Fixed offsets in (-1, 1), different for each layer, so that equal flows learn apart."""
    turns = (position + 1) * GOLDEN_RATIO * np.sqrt(np.arange(1, size + 1)) % 1
    return (2 * turns - 1).astype(like.dtype).reshape(size, *[1] * (like.ndim - 1))
