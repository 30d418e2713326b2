"""What all densities share that map the values of another."""

from copy import copy
from typing import Any, Self

from condflow.distribution.density import Density, Rows
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import cached


class Mapped(Density):
    """The map is the same for all rows, so rows and members are those of `latent`."""

    latent: Any

    @property
    def width(self) -> int:
        return self.latent.width

    def __len__(self) -> int:
        return len(self.latent)

    def take(self, rows: Rows) -> Self:
        return self._over(self.latent.take(rows))

    def rounded(self) -> Self:
        return self._over(self.latent.rounded())

    def members(self) -> tuple[Floats, Self]:
        weights, members = self.latent.members()
        return weights, self._over(members)

    def _over(self, latent: Density) -> Self:
        other = copy(self)
        other.latent = latent
        for name in vars(self).copy():
            if isinstance(getattr(type(self), name, None), cached):  # it was for other rows
                vars(other).pop(name, None)
        return other
