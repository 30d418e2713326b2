"""Columns whose effect has a stated form: monotone ones, and an exposure.

They are hidden from everything that reads columns (networks, base learners, the gate, imputation
and extrapolation), and reach the prediction only as the context of an `OffsetHead`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from condflow.data.examples import Examples
from condflow.data.schema import Schema
from condflow.features.design import additive_design, affordable
from condflow.features.encoding import Encoder
from condflow.features.ramps import Ramps
from condflow.numerics.arrays import Floats
from condflow.numerics.glm import fit_glm
from condflow.numerics.parallel import slices
from condflow.numerics.ridge import Ridge
from condflow.persistence.registry import stored

PENALTY = 1.0
LEAST_HEIGHT = 0.003  # of a ramp, which the networks can only multiply
BLOCK = 8192  # rows
LEAST_EXPOSURE = 1e-300  # stands for none


@stored("RateOffset")
@dataclass(frozen=True)
class RateOffset:
    """The log of a count's mean by a Poisson GLM, which the networks correct."""

    exposure: int  # the column
    encoder: Encoder
    glm: Ridge
    log_dispersion: float  # what a spread of 1 in the networks' terms means for the counts

    def of(self, columns: Floats, hidden: Floats) -> Floats:
        """Shape (n, 2): the offset, and the log dispersion."""
        blocks = (hidden[rows] for rows in slices(len(hidden), BLOCK))
        log_rates = np.concatenate([self.glm.predict(self.encoder.transform(b)) for b in blocks])
        offsets = log_rates + np.log(columns[:, [self.exposure]].clip(min=LEAST_EXPOSURE))
        return np.hstack([offsets, np.full_like(offsets, self.log_dispersion)])


@stored("Constrained")
@dataclass(frozen=True)
class Constrained:
    hidden: tuple[int, ...] = ()
    ramps: tuple[Ramps, ...] = ()
    offset: RateOffset | None = None

    @classmethod
    def of(cls, columns: Floats, signs: dict[int, int], exposure: int | None) -> Self:
        """With ramps of height 1."""
        ramps = (Ramps.fit(columns, column, sign) for column, sign in signs.items())
        return cls((*signs, *([] if exposure is None else [exposure])), tuple(filter(None, ramps)))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(each.heights) for each in self.ramps)

    def hide(self, columns: Floats) -> Floats:
        """All that stays of a hidden column is where it is missing."""
        hidden = columns.copy()
        hidden[:, self.hidden] = np.where(np.isnan(columns[:, self.hidden]), np.nan, 0.0)
        return hidden

    def ramp_values(self, columns: Floats) -> Floats:
        return np.hstack([columns[:, :0], *(each.transform(columns) for each in self.ramps)])

    def context(self, columns: Floats) -> Floats:
        """What the head reads of each row: the ramps, then any offset."""
        offsets = [self.offset.of(columns, self.hide(columns))] if self.offset else []
        return np.hstack([self.ramp_values(columns), *offsets])

    def with_heights(self, heights: Floats) -> Self:
        parts = np.split(heights.clip(min=LEAST_HEIGHT), np.cumsum(self.sizes))
        pairs = zip(self.ramps, parts, strict=False)
        return replace(self, ramps=tuple(replace(r, heights=r.heights * h) for r, h in pairs))

    def with_additive_fit(self, schema: Schema, train: Examples) -> Self:
        """With the heights of an additive regression, from which the networks start."""
        if not (count := sum(self.sizes)):
            return self
        hidden = self.hide(train.columns)
        encoder = Encoder.fit(schema, hidden, train.weights)
        rows = affordable(encoder, np.arange(len(train)))
        x = additive_design(encoder, hidden[rows], len(rows))
        y, weights = train.points[rows, 0], train.weights[rows]

        def loss(fitted: Floats, further: Floats) -> tuple[float, Floats, Floats]:
            return weights @ (fitted - y) ** 2 / 2, weights * (fitted - y), further

        x = np.hstack([x, self.ramp_values(train.columns[rows])])
        return self.with_heights(fit_glm(x, loss, PENALTY, count)[0][-count:])

    def applied(self, examples: Examples) -> Examples:
        """With the ramps in their context, and points from which the ramps' sum is taken off."""
        ramps = self.ramp_values(examples.columns)
        context = ramps if examples.context is None else np.hstack([ramps, examples.context])
        proxies = examples.points - ramps.sum(axis=1, keepdims=True)
        return replace(examples, proxies=proxies, context=context)
