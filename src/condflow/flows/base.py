"""What every flow supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Array, Floats
from condflow.persistence.registry import Class, stored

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
        """This flow, adjusted so that its limit on tail weight holds over a wider base."""
        return self

    @abstractmethod
    def constrain(self, raw: Array, shared: Array, d: int, position: int) -> Any:
        """Parameters for which the map is invertible, as a named tuple."""

    def piece(self, params: Any, z: Array) -> Any:
        """The parameters of only the smooth piece that holds the image z, if that is faster."""
        return params

    @abstractmethod
    def forward(self, params: Any, y: Array) -> tuple[Array, Array]:
        """The image of y, and the log-determinant of the Jacobian there."""

    @abstractmethod
    def inverse(self, params: Any, z: Array) -> Array: ...


def register_flow(name: str) -> Callable[[Class], Class]:
    """Let models with a flow of your own be saved and loaded.

    The file holds only this name and the dataclass's fields. The process that loads it must have
    imported the class, so no code comes from the file.

    Parameters
    ----------
    name : str
        The name in model files, with a prefix of your own and a dot: "acme.Shift".

    Returns
    -------
    callable
        A decorator for a frozen dataclass that derives from `Flow`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from condflow.flows import Spline, register_flow
    >>> @register_flow("acme.FineSpline")
    ... @dataclass(frozen=True)
    ... class FineSpline(Spline):
    ...     bins: int = 32
    """
    if not isinstance(name, str) or "." not in name:  # undotted names are kept for condflow's own
        raise ValueError(f"A flow's name needs a prefix, as in 'acme.Shift'; got {name!r}.")
    return stored(name)


def stagger(position: int, size: int, like: Array) -> Array:
    """Fixed offsets in (-1, 1) that differ by layer, to break the symmetry of equal flows."""
    turns = (position + 1) * GOLDEN_RATIO * np.sqrt(np.arange(1, size + 1)) % 1
    return (2 * turns - 1).astype(like.dtype).reshape(size, *[1] * (like.ndim - 1))
