"""A whole fit: inputs, folds, the race of recipes, and the ensemble of its winners."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel
from numpy.typing import NDArray

from condflow.data.examples import Examples, Stream
from condflow.data.folds import Fold, Indices, random_folds, stated_folds
from condflow.data.schema import Schema
from condflow.ensemble.ensemble import Ensemble, Outcome, Progress
from condflow.ensemble.plan import Plan
from condflow.ensemble.recipes import COLUMNS, SCREENED, Recipe
from condflow.ensemble.selection import Entrant, play_round, race
from condflow.ensemble.stacking import averaged_widening, blend
from condflow.features.base_learners import Scouts
from condflow.features.encoding import Encoder
from condflow.features.imputation import StandIns
from condflow.features.inputs import Inputs
from condflow.features.screening import relevant_columns
from condflow.features.target_encoding import Effects, LevelMeans
from condflow.nn.heads import Head
from condflow.nn.mlp import Network
from condflow.numerics.arrays import Floats
from condflow.training.batches import Table
from condflow.training.member import Member

MIN_FOLDS = 5
MIN_IDLE = 16  # numeric columns, for screening to pay
MAX_HELD_ROWS = 8000  # for one network: more would steer no better
SMALL_TABLE = 2000  # rows, below which the scouts can afford twice the folds


class Fitted(NamedTuple):
    ensemble: Ensemble
    outcomes: list[Outcome]
    history: list[Progress]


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
    report: Callable[[float], None]

    def run(self, stream: Stream | None) -> Fitted:
        plan, stated = self.plan, stated_folds(self.cv, self.train, self.rng)
        folds = self._member_folds(stated)
        self._prepare(stated, stream)
        self.network = Network(self.inputs.width, plan.hidden_sizes, plan.activation, self.head)
        self.schedule = plan.schedule(max(len(fold.train) for fold in folds))

        entrants = [self._entrant(recipe, folds, plan.early_stopping) for recipe in self._recipes()]
        race(entrants, self.table, self.schedule.n_steps, self.parallel, self.report)
        weights, narrowing = self._weights(entrants)
        if stream:
            self._continue(
                [e for e, weight in zip(entrants, weights, strict=True) if weight], stream
            )
            weights, narrowing = self._weights(entrants)

        # A time series' splitter never trains on the newest rows, which matter most.
        trained = np.unique(np.concatenate([fold.train for fold in folds]))
        refit = bool(stated) and len(trained) < len(self.train)
        # Members that trained on the same rows err alike.
        n_distinct = len(folds) if self.validation is None else 1
        outcomes, stacks, widenings, shares = [], [], [], []
        for entrant, weight in zip(entrants, weights, strict=True):
            best = entrant.best
            widening = averaged_widening(best.widening, n_distinct) - narrowing
            outcomes.append(
                Outcome(entrant.recipe, float(weight), best.epoch, -best.score, math.exp(widening))
            )
            if weight:
                stacks.append(self._refit(entrant) if refit else best.stack)
                widenings += [widening] * len(stacks[-1])
                shares += [weight / len(stacks[-1])] * len(stacks[-1])

        scouted = any("scouts" in each.recipe.reads for each in outcomes if each.weight)
        ensemble = Ensemble(
            self.inputs,
            self.scouts if scouted else None,
            StandIns.fit(self.inputs.encoder, self.train.columns, len(shares), self.rng),
            self.network,
            np.vstack(stacks),
            np.array(widenings),
            np.array(shares),
        )
        return Fitted(ensemble, outcomes, [point for each in entrants for point in each.history])

    def _member_folds(self, stated: list[Fold] | None) -> list[Fold]:
        n, count = len(self.train), self.plan.n_members or self.plan.members_per_recipe
        if self.validation is not None:
            folds = [Fold(np.arange(n), n + np.arange(len(self.validation)))]
        elif stated:
            folds, count = stated, self.plan.n_members or len(stated)
        elif self.plan.early_stopping:
            n_folds = max(count, MIN_FOLDS, n // MAX_HELD_ROWS)
            folds = random_folds(self.train, n_folds, self.rng, limit=count)
        else:
            folds = [Fold.everything(n)]
        # From the end, since a time series' last splits have the most rows.
        return [folds[index % len(folds)] for index in range(-count, 0)]

    def _prepare(self, stated: list[Fold] | None, stream: Stream | None) -> None:
        train, validation = self.train, self.validation
        encoder = Encoder.fit(self.schema, train.columns, train.weights)
        reads = {kind for recipe in self.plan.recipes for kind in recipe.reads}
        if reads == set(COLUMNS):
            self.inputs = Inputs.plain(encoder)
        else:
            n_scouts = Scouts.count(encoder, self.head.n_targets)
            self.inputs = Inputs.rich(encoder, train.columns, n_scouts)
        self.scouts, x = None, self.inputs.transform(train.columns, None)
        self.stream_means: list[LevelMeans] = []
        if "scouts" in reads:
            encoded = x[:, 1 : 1 + encoder.width]
            n_folds = MIN_FOLDS * (2 if len(train) < SMALL_TABLE else 1)
            self.scouts, x[:, self.inputs.layout["scouts"]] = Scouts.fit(
                encoder,
                encoded,
                train,
                stated or random_folds(train, n_folds, self.rng),
                self.plan.effort.n_trees,
                int(self.rng.integers(2**63)),
                self.parallel,
                self._tally(stream, encoded) if stream and len(encoder.categories) else 0.0,
            )
        if validation is None:
            self.table = Table.of(x, [train])
        else:
            held = self.inputs.transform(validation.columns, self.scouts)
            self.table = Table.of(np.vstack([x, held]), [train, validation])

    def _tally(self, stream: Stream, encoded: np.ndarray) -> Floats:
        """The levels' tally of the stream. Each of its folds gets means that owe nothing to it."""
        encoder, train = self.inputs.encoder, self.train
        levels, dense = encoder.levels(train.columns), encoded[:, : encoder.n_dense]
        effects = Effects(encoder, levels, dense, train.points, train.weights)
        tallies = effects.tallies(stream)
        self.stream_means = [effects.means(tallies.sum(axis=0) - own) for own in tallies]
        return tallies.sum(axis=0)

    def _stream_table(self, chunk: Examples, scouts: Scouts | None) -> Table:
        if not (scouts and self.stream_means):
            return Table.of(self.inputs.transform(chunk.columns, scouts), [chunk])
        x = np.empty((len(chunk), self.inputs.width), np.float32)
        for fold, means in enumerate(self.stream_means):
            rows = slice(fold, None, len(self.stream_means))
            x[rows] = self.inputs.transform(chunk.columns[rows], replace(scouts, level_means=means))
        return Table.of(x, [chunk])

    def _relevant(self, rows: Indices) -> NDArray[np.bool_]:
        numbers = self.table.x[:, self.inputs.layout["numbers"]]
        return relevant_columns(numbers, rows, self.table.points, self.table.weights)

    def _recipes(self) -> list[Recipe]:
        """One that screens the numeric columns enters only if it would leave out many."""
        recipes, n_numbers = self.plan.recipes, len(self.inputs.encoder.numbers)
        plain = [recipe for recipe in recipes if SCREENED not in recipe.reads]
        if len(plain) == len(recipes) or n_numbers < MIN_IDLE:
            return plain
        kept = self._relevant(np.arange(len(self.train))).sum()
        return list(recipes) if n_numbers - kept >= max(MIN_IDLE, kept) else plain

    def _used(self, recipe: Recipe, fold: Fold) -> Floats:
        """Marks the inputs that a member reads. It screens them on its own training rows."""
        used, layout = np.zeros(self.inputs.width), self.inputs.layout
        used[0] = 1.0
        for kind in recipe.reads:
            if kind == SCREENED:
                used[layout["numbers"]] = self._relevant(fold.train)
            else:
                used[layout[kind]] = 1.0
        return used

    def _entrant(self, recipe: Recipe, folds: list[Fold], early_stopping: bool) -> Entrant:
        layout = self.inputs.layout
        members = [
            Member.start(
                self.network,
                recipe,
                self.schedule,
                layout,
                self._used(recipe, fold),
                self.table,
                fold,
                rng,
            )
            for fold, rng in zip(folds, self.rng.spawn(len(folds)), strict=True)
        ]
        return Entrant(recipe, members, early_stopping)

    def _weights(self, entrants: list[Entrant]) -> tuple[Floats, float]:
        checkpoints = [entrant.best for entrant in entrants]
        if len(entrants) > 1 and self.plan.n_members is None:
            return blend(checkpoints, self.table.weights[entrants[0].held])
        return np.eye(len(entrants))[np.argmax([best.score for best in checkpoints])], 0.0

    def _refit(self, entrant: Entrant) -> np.ndarray:
        """The recipe's networks, trained anew on all rows for as long as the folds advised."""
        folds = [Fold.everything(len(self.train))] * len(entrant.members)
        again = self._entrant(entrant.recipe, folds, early_stopping=False)
        race([again], self.table, entrant.best.step, self.parallel, self.report)
        return again.best.stack

    def _continue(self, entrants: list[Entrant], stream: Stream) -> None:
        """Train on through rows that do not fit in memory, a shuffled chunk at a time."""
        size, passes = self.plan.batch_size, self.plan.passes(stream.n_rows)
        n_steps, seen = math.ceil(passes * stream.n_rows / size), 0
        scouts = self.scouts if any("scouts" in each.recipe.reads for each in entrants) else None
        for entrant in entrants:
            entrant.running = True
            entrant.members = [member.restarted(n_steps) for member in entrant.members]
        chunks: Iterable[Examples] = (chunk for _ in range(passes) for chunk in stream.chunks())
        for chunk in chunks:
            if not (entrants := [entrant for entrant in entrants if entrant.running]):
                break
            source = self._stream_table(chunk, scouts)
            for entrant in entrants:
                for member in entrant.members:
                    member.feeder.turn_to(np.arange(len(chunk)))
            seen += len(chunk)
            step = max(math.ceil(seen / size), entrants[0].members[0].step + 1)
            play_round(entrants, source, self.table, step, self.parallel)
            self.report(step / n_steps)
            del source
