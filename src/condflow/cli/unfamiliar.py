"""Counts the rows of a file that are unlike the training rows, and says which columns do it."""

import numpy as np
import polars as pl
from scipy.special import bdtrc

from condflow.data.subsampling import subsample
from condflow.data.values import count, listing
from condflow.estimators.base import DensityEstimator

SAMPLED_ROWS, SAMPLED_CELLS = 2000, 2**18  # of a batch: the lesser
EXCESS = 3.0  # times the share that chance gives, which is itself only an estimate
SIGNIFICANCE = 0.02
NAMED_SHARE = 0.1  # of the unfamiliar rows, for a column to be named
MOST_NAMED = 4


class UnfamiliarRows:
    def __init__(self, model: DensityEstimator) -> None:
        self.model = model
        self.n_rows = self.n_sampled = self.n_found = 0
        self.any_absurd = False
        self.by_column = np.zeros(model.n_features_in_)  # estimated rows

    def add(self, X: pl.DataFrame) -> None:
        if not hasattr(self.model, "novelty_") or not len(X):  # files of format 1 have none
            return
        novelty = self.model.novelty_
        most = min(SAMPLED_ROWS, SAMPLED_CELLS // max(novelty.encoder.width, 1))
        columns = self.model.schema_.read(X[subsample(len(X), most)])
        causes = novelty.causes(columns, self.model._learners())
        self.n_rows += len(X)
        self.n_sampled += len(columns)
        self.n_found += len(causes)
        self.any_absurd |= novelty.any_absurd(columns)
        np.add.at(self.by_column, causes, len(X) / len(columns))

    def message(self) -> str | None:
        if not self.n_found or not (self.any_absurd or self._is_more_than_chance()):
            return None
        total, schema = self.by_column.sum(), self.model.schema_
        order = np.argsort(-self.by_column, kind="stable")[:MOST_NAMED]
        named = order[self.by_column[order] >= min(NAMED_SHARE * total, self.by_column.max())]
        about = "About " if self.n_sampled < self.n_rows else ""
        mostly = "mostly " if len(named) < np.count_nonzero(self.by_column) else ""
        return (
            f"{about}{round(total):,} of {count(self.n_rows, 'row')} "
            f"{'is' if round(total) == 1 else 'are'} unlike the training rows, {mostly}because of "
            f"{listing([schema.columns[j].name for j in named])}. "
            "`predict --novelty` shows which."
        )

    def _is_more_than_chance(self) -> bool:
        chance = self.model.novelty_.chance
        p_value = bdtrc(self.n_found - 1, self.n_sampled, chance)
        return bool(self.n_found > EXCESS * chance * self.n_sampled and p_value < SIGNIFICANCE)
