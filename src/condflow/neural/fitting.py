"""A whole fit: inputs, folds, the race of recipes, and the ensemble of its winners."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel

from condflow.neural.batches import Table
from condflow.neural.blending import blend
from condflow.neural.ensemble import Ensemble, Outcome, Progress
from condflow.neural.folds import Fold, random_folds, splitter_folds
from condflow.neural.heads import Head
from condflow.neural.inputs import Inputs
from condflow.neural.members import Member
from condflow.neural.network import Network
from condflow.neural.plan import Plan, is_auto
from condflow.neural.race import Entrant, race
from condflow.neural.recipes import COLUMNS, Recipe
from condflow.neural.scouts import Scouts
from condflow.numerics.arrays import Floats
from condflow.tables.encoding import Encoder
from condflow.tables.examples import Examples
from condflow.tables.schema import Schema

MIN_FOLDS = 5
MAX_HELD_ROWS = 5000  # for one network: more would steer no better
SCOUT_FOLDS, SMALL_TABLE = (
    (10, 5),
    2000,
)  # the folds of a small table's scouts, and of a larger one's


@dataclass
class Fitting:
    plan: Plan
    head: Head
    schema: Schema
    train: Examples
    validation: Examples | None
    cv: Any
    rng: np.random.Generator
    parallel: Parallel

    def run(
        self, report: Callable[[float], None]
    ) -> tuple[Ensemble, list[Outcome], list[Progress]]:
        plan, stated = self.plan, self._stated_folds()
        inputs, scouts, table = self._prepare(stated)
        network = Network(inputs.width, plan.hidden_sizes, plan.activation, self.head)
        folds = self._member_folds(stated)
        schedule = plan.schedule(max(len(fold.train) for fold in folds))

        def entrant(recipe: Recipe, folds: list[Fold], stops: bool) -> Entrant:
            own = replace(schedule, early_stopping=stops)
            members = [
                Member.start(network, recipe, own, inputs.layout, table, fold, rng)
                for fold, rng in zip(folds, self.rng.spawn(len(folds)), strict=True)
            ]
            return Entrant(recipe, members)

        entrants = [entrant(recipe, folds, plan.early_stopping) for recipe in plan.recipes]
        race(entrants, table, schedule.n_steps, self.parallel, report)
        weights = self._weights(entrants, table.weights[np.concatenate([f.held for f in folds])])

        everything = Fold(np.arange(len(self.train)), np.arange(0))
        # A time series' splitter never trains on the newest rows, which matter most.
        refit = stated and len(np.unique(np.concatenate([f.train for f in folds]))) < len(
            self.train
        )
        stacks, shares, outcomes = [], [], []
        for finished, weight in zip(entrants, weights, strict=True):
            best, last = finished.best, finished.history[-1]
            epochs = (
                next(p.epoch for p in finished.history if p.validation_nll == -best.score)
                if plan.early_stopping
                else last.epoch
            )
            outcomes.append(
                Outcome(
                    finished.recipe,
                    float(weight),
                    epochs,
                    -best.score,
                    float(np.exp(best.widening)),
                )
            )
            if not weight:
                continue
            if refit:
                finished = entrant(finished.recipe, [everything] * len(folds), stops=False)
                race([finished], table, best.step, self.parallel, lambda share: None)
            stack = np.vstack(finished.best.stacks)
            network.widen(stack, best.widening)
            stacks.append(stack)
            shares.append(np.full(len(stack), weight / len(stack)))

        scouted = any("scouts" in outcome.recipe.reads for outcome in outcomes if outcome.weight)
        ensemble = Ensemble(
            inputs, scouts if scouted else None, network, np.vstack(stacks), np.concatenate(shares)
        )
        return ensemble, outcomes, [point for entrant in entrants for point in entrant.history]

    def _stated_folds(self) -> list[Fold] | None:
        if is_auto(self.cv) or self.cv is None:
            return None
        if isinstance(self.cv, int | np.integer) and self.cv >= 2:
            return random_folds(self.train, int(self.cv), self.rng)
        return splitter_folds(self.cv, self.train)

    def _member_folds(self, stated: list[Fold] | None) -> list[Fold]:
        n, count = len(self.train), self.plan.n_members or self.plan.effort.n_folds
        if self.validation is not None:
            return [Fold(np.arange(n), n + np.arange(len(self.validation)))] * count
        if stated:
            folds, count = stated, self.plan.n_members or len(stated)
        elif self.plan.early_stopping:
            folds = random_folds(
                self.train, max(count, MIN_FOLDS, n // MAX_HELD_ROWS), self.rng, count
            )
        else:
            folds = [Fold(np.arange(n), np.arange(0))]
        return [folds[index % len(folds)] for index in range(-count, 0)]

    def _prepare(self, stated: list[Fold] | None) -> tuple[Inputs, Scouts | None, Table]:
        train, validation, scouts = self.train, self.validation, None
        encoder = Encoder.fit(self.schema, train.columns, train.weights)
        reads = {kind for recipe in self.plan.recipes for kind in recipe.reads}
        if reads == set(COLUMNS):
            inputs = Inputs.plain(encoder)
        else:
            inputs = Inputs.rich(encoder, train.columns, Scouts.count(encoder, self.head.n_targets))
        x = inputs.transform(train.columns, None, np.float32)
        if "scouts" in reads:
            folds = stated or random_folds(train, SCOUT_FOLDS[len(train) >= SMALL_TABLE], self.rng)
            encoded, seed = x[:, 1 : 1 + encoder.width], int(self.rng.integers(2**63))
            scouts, x[:, inputs.layout["scouts"]] = Scouts.fit(
                encoder, encoded, train, folds, self.plan.effort.n_trees, seed, self.parallel
            )
        parts = [train]
        if validation is not None:
            parts.append(validation)
            x = np.vstack([x, inputs.transform(validation.columns, scouts, np.float32)])
        intervals = any((part.lower != part.upper).any() for part in parts)
        return inputs, scouts, Table.of(x, parts, intervals)

    def _weights(self, entrants: list[Entrant], row_weights: Floats) -> Floats:
        if len(entrants) > 1 and self.plan.n_members is None:
            return blend(np.array([entrant.best.row_scores for entrant in entrants]), row_weights)
        return np.eye(len(entrants))[np.argmax([entrant.best.score for entrant in entrants])]
