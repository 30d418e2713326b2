"""What the network reads: encoded columns, other views of them, and scouts' predictions."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from condflow.features.base_learners import Scouts
from condflow.features.encoding import Encoder
from condflow.features.expansion import Contrasts, Ramps
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices, spread
from condflow.persistence.registry import stored

KINDS = ("numbers", "codes", "contrasts", "ramps", "scouts")
MIN_RICH_WIDTH = 96
BLOCK_ROWS, BLOCK_INPUTS = 16_384, 2**22  # transformed at once: the lesser


def padded(width: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96..., so that one compiled program serves many tables."""
    step = 2 ** (max(width, 16).bit_length() - 2)
    return max(16, -(-width // step) * step)


@stored("Inputs")
@dataclass(frozen=True)
class Inputs:
    """The constant 1, then each of `KINDS`, then zeros up to `width`."""

    encoder: Encoder
    contrasts: Contrasts | None
    ramps: Ramps | None
    n_scouts: int
    width: int

    @classmethod
    def plain(cls, encoder: Encoder) -> Self:
        return cls(encoder, None, None, 0, padded(1 + encoder.width))

    @classmethod
    def rich(cls, encoder: Encoder, columns: Floats, n_scouts: int) -> Self:
        numbers = encoder.transform(columns[:: 1 + len(columns) // 20_000])[
            :, : len(encoder.numbers)
        ]
        contrasts = Contrasts.fit(numbers)
        taken = 1 + encoder.width + contrasts.axes.shape[1] + n_scouts
        width = max(MIN_RICH_WIDTH, padded(taken + min(2 * numbers.shape[1], 64)))
        return cls(encoder, contrasts, Ramps.fit(numbers, width - taken), n_scouts, width)

    @property
    def layout(self) -> dict[str, slice]:
        n_numbers = len(self.encoder.numbers)
        sizes = [
            n_numbers,
            self.encoder.width - n_numbers,
            self.contrasts.axes.shape[1] if self.contrasts else 0,
            len(self.ramps.source) if self.ramps else 0,
            self.n_scouts,
        ]
        spans = pairwise(accumulate(sizes, initial=1))
        return {kind: slice(*span) for kind, span in zip(KINDS, spans, strict=True)}

    def transform(
        self,
        columns: Floats,
        scouts: Scouts | None,
        dtype: DTypeLike = np.float32,
        order: Literal["C", "F"] = "C",
    ) -> np.ndarray:
        """Without `scouts`, their place stays zero."""
        x, layout = np.zeros((len(columns), self.width), dtype, order), self.layout
        x[:, 0] = 1.0

        def fill(rows: slice) -> None:
            block, encoded = x[rows], self.encoder.transform(columns[rows])
            block[:, 1 : 1 + self.encoder.width] = encoded
            for kind, view in (("contrasts", self.contrasts), ("ramps", self.ramps)):
                if view:
                    block[:, layout[kind]] = view.transform(encoded[:, : len(self.encoder.numbers)])
            if scouts:
                block[:, layout["scouts"]] = scouts.predict(self.encoder, columns[rows], encoded)

        spread(fill, slices(len(columns), min(BLOCK_ROWS, BLOCK_INPUTS // self.width)))
        return x
