"""Model selection on one set of folds: each recipe's networks, its weight and its temperature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel

from condflow.data.examples import Stream
from condflow.data.folds import Fold
from condflow.ensemble import temperature
from condflow.ensemble.early_stopping import Candidate, train_candidates, train_round
from condflow.ensemble.plan import Plan
from condflow.ensemble.preparation import Features
from condflow.ensemble.stacking import stacking_weights
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Floats
from condflow.training.batches import BatchLoader
from condflow.training.member import Member
from condflow.training.recipes import Recipe, Schedule


class Choice(NamedTuple):
    candidate: Candidate
    weight: float
    log_temperatures: Floats  # (members, d)


@dataclass(frozen=True)
class Trainer:
    """What all networks that learn from one set of features have in common."""

    plan: Plan
    features: Features
    network: MLP
    schedule: Schedule
    rng: np.random.Generator
    parallel: Parallel
    report: Callable[[float], None]

    def member(self, recipe: Recipe, fold: Fold, shared: Floats | None = None) -> Member:
        """Given `shared` weights, it keeps them."""
        features, layout = self.features, self.features.inputs.layout
        rng = self.rng.spawn(1)[0]
        loader = BatchLoader(
            self.network, recipe, self.schedule, layout["numbers"], fold.train, rng
        )
        used = features.used_by(recipe, fold.train)
        return Member.start(loader, fold, used, features.predictions, features.data, shared)

    def train(self, candidates: list[Candidate], until: int) -> None:
        train_candidates(candidates, self.features.data, until, self.parallel, self.report)

    def select(
        self, recipes: list[Recipe], folds: list[Fold], stream: Stream | None = None
    ) -> list[Choice]:
        """Trains a candidate of each recipe, with a member for each fold."""
        candidates = [
            Candidate(
                recipe, [self.member(recipe, fold) for fold in folds], self.plan.early_stopping
            )
            for recipe in recipes
        ]
        self.train(candidates, self.schedule.n_steps)
        weights, cooling = self._combine(candidates)
        if stream:
            self._train_on_stream([candidates[i] for i in np.flatnonzero(weights)], stream)
            weights, cooling = self._combine(candidates)
        # Members that share a validation set trained on the same rows, and err alike.
        n_distinct = len({int(fold.held[0]) for fold in folds if len(fold.held)}) or len(folds)
        return [
            Choice(
                each,
                weight,
                temperature.for_average(each.best.log_temperature + each.best.offsets, n_distinct)
                - cooling,
            )
            for each, weight in zip(candidates, weights.tolist(), strict=True)
        ]

    def _combine(self, candidates: list[Candidate]) -> tuple[Floats, float]:
        """The candidates' weights, and what comes off all their log temperatures."""
        if len(candidates) == 1 or self.plan.n_members:
            return np.eye(len(candidates))[np.argmax([c.best.score for c in candidates])], 0.0
        parts = [(each.best.row_scores, each.best.log_temperature) for each in candidates]
        row_weights = self.features.data.weights[candidates[0].held].astype(float)
        weights = stacking_weights(
            np.array([temperature.scores_at(*p) for p in parts]), row_weights
        )
        return weights, temperature.best_cooling(parts, weights, row_weights)

    def _train_on_stream(self, candidates: list[Candidate], stream: Stream) -> None:
        """Train on through rows that do not fit in memory, a shuffled chunk at a time."""
        passes, size, seen = self.plan.passes(stream.n_rows), self.plan.batch_size, 0
        n_steps = math.ceil(passes * stream.n_rows / size)
        features = self.features.read_by([each.recipe for each in candidates])
        for each in candidates:
            each.running, each.members = (
                True,
                [member.restarted(n_steps) for member in each.members],
            )
        for chunk in (chunk for _ in range(passes) for chunk in stream.chunks()):
            if not (candidates := [each for each in candidates if each.running]):
                break
            for member in (member for each in candidates for member in each.members):
                member.loader.switch_to(np.arange(len(chunk)))
            seen += len(chunk)
            step = max(math.ceil(seen / size), candidates[0].members[0].step + 1)
            train_round(candidates, features.of_chunk(chunk), features.data, step, self.parallel)
            self.report(step / n_steps)
