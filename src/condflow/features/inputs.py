"""What the network reads: encoded columns, their expansions, and base learners' predictions."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from condflow.data.subsampling import subsample
from condflow.features.base_learners import BaseLearners
from condflow.features.encoding import Encoder
from condflow.features.expansion import MinorComponents, PiecewiseLinear
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices, spread
from condflow.persistence.registry import stored

KINDS = ("numbers", "codes", "minor_components", "piecewise_linear", "base_learners")
MIN_RICH_WIDTH = 96
MIN_PIECES = 64  # of the piecewise-linear encoding that a wide table has room for
SAMPLE = 20_000  # rows that the expansions are fitted to
BLOCK_ROWS, BLOCK_INPUTS = 16_384, 2**22  # transformed at once: the lesser


def padded(width: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96..., so that one compiled program serves many tables."""
    step = 2 ** (max(width, 16).bit_length() - 2)
    return max(16, -(-width // step) * step)


@stored("Inputs", minor_components="contrasts", piecewise_linear="ramps", n_predicted="n_scouts")
@dataclass(frozen=True)
class Inputs:
    """The constant 1, then each of `KINDS`, then zeros up to `width`."""

    encoder: Encoder
    minor_components: MinorComponents | None
    piecewise_linear: PiecewiseLinear | None
    n_predicted: int  # outputs of the base learners
    width: int

    @classmethod
    def plain(cls, encoder: Encoder) -> Self:
        return cls(encoder, None, None, 0, padded(1 + encoder.width))

    @classmethod
    def rich(cls, encoder: Encoder, columns: Floats, n_predicted: int) -> Self:
        sample = columns[subsample(len(columns), SAMPLE)]
        numbers = encoder.transform(sample)[:, : len(encoder.numbers)]
        minor_components = MinorComponents.fit(numbers)
        taken = 1 + encoder.width + minor_components.axes.shape[1] + n_predicted
        width = max(MIN_RICH_WIDTH, padded(taken + min(2 * numbers.shape[1], MIN_PIECES)))
        return cls(
            encoder,
            minor_components,
            PiecewiseLinear.fit(numbers, width - taken),
            n_predicted,
            width,
        )

    @property
    def layout(self) -> dict[str, slice]:
        n_numbers = len(self.encoder.numbers)
        sizes = [
            n_numbers,
            self.encoder.width - n_numbers,
            self.minor_components.axes.shape[1] if self.minor_components else 0,
            len(self.piecewise_linear.source) if self.piecewise_linear else 0,
            self.n_predicted,
        ]
        spans = pairwise(accumulate(sizes, initial=1))
        return {kind: slice(*span) for kind, span in zip(KINDS, spans, strict=True)}

    def transform(
        self,
        columns: Floats,
        base_learners: BaseLearners | None,
        dtype: DTypeLike = np.float32,
        order: Literal["C", "F"] = "C",
    ) -> np.ndarray:
        """Without `base_learners`, their place stays zero."""
        x, layout = np.zeros((len(columns), self.width), dtype, order), self.layout
        x[:, 0] = 1.0

        def fill(rows: slice) -> None:
            block, encoded = x[rows], self.encoder.transform(columns[rows])
            block[:, 1 : 1 + self.encoder.width] = encoded
            for kind in ("minor_components", "piecewise_linear"):
                if expansion := getattr(self, kind):
                    block[:, layout[kind]] = expansion.transform(
                        encoded[:, : len(self.encoder.numbers)]
                    )
            if base_learners:
                outputs = base_learners.predict(self.encoder, columns[rows], encoded)
                block[:, layout["base_learners"]][:, : outputs.shape[1]] = outputs

        spread(fill, slices(len(columns), min(BLOCK_ROWS, BLOCK_INPUTS // self.width)))
        return x
