"""Recipes train side by side, in rounds, and held-out rows decide when each one stops."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from condflow.ensemble.ensemble import Progress
from condflow.ensemble.recipes import Recipe
from condflow.numerics.arrays import Floats
from condflow.training import compilation as compiling
from condflow.training.batches import Floats32, Table
from condflow.training.member import Member, advance

# Networks grow overconfident long before their locations stop improving, so each recipe is judged
# with its Gaussian base widened by the best of these log factors.
WIDENINGS = np.array([-0.3, -0.2, -0.12, -0.06, 0.0, 0.06, 0.12, 0.2, 0.3, 0.45, 0.7])
PATIENCE = 2  # rounds without a gain
MIN_STEPS = 150
FIRST_ROUND, GROWTH, LONGEST_ROUND = 10, 1.5, 0.2  # the last is a share of all steps
HOPELESS = 0.15  # nats behind the leader, even if the last round's gain came three more times
MIN_DRAWS = 16  # from a Bayesian recipe's members together
WORST_SCORE = -1e30


@dataclass(frozen=True)
class Checkpoint:
    step: int
    epoch: float
    stack: Floats32  # the networks of all members
    widening: float
    score: float  # the held-out log likelihood; NaN without held-out rows
    row_scores: Floats  # (widenings, held-out rows)


@dataclass
class Entrant:
    """The members of one recipe. They stop together, so all held-out rows inform that choice."""

    recipe: Recipe
    members: list[Member]
    early_stopping: bool
    best: Checkpoint = field(init=False)
    history: list[Progress] = field(default_factory=list)
    running: bool = True
    stale: int = 0
    gain: float = math.inf

    @property
    def held(self) -> np.ndarray:
        return np.concatenate([member.fold.held for member in self.members])

    def review(self, stack: Floats32, row_scores: Floats, row_weights: Floats32) -> None:
        """Keep the members' latest networks, if they are the best so far."""
        step, started = self.members[0].step, bool(self.history)
        train_nll = float(np.mean([member.train_nll for member in self.members]))
        if started and not (math.isfinite(train_nll) and np.isfinite(stack).all()):
            warnings.warn(
                f"Training diverged: the loss of the {self.recipe.name!r} networks was not finite "
                f"by step {step}. They keep their last good weights, from step {self.best.step}. "
                "Try a smaller learning_rate.",
                ConvergenceWarning,
                stacklevel=2,
            )
            self.running = False
            return

        row_scores = np.nan_to_num(row_scores.astype(float), nan=WORST_SCORE, neginf=WORST_SCORE)
        with np.errstate(invalid="ignore"):
            scores = row_scores @ row_weights / row_weights.sum()
        choice = np.argmax(scores) if self.early_stopping else np.argmin(np.abs(WIDENINGS))
        score, epoch = float(scores[choice]), float(np.mean([m.epoch for m in self.members]))
        if started:
            self.gain = max(score - self.best.score, 0.0)
            self.stale = 0 if self.gain else self.stale + 1
        if self.gain or not self.early_stopping:
            self.best = Checkpoint(step, epoch, stack, float(WIDENINGS[choice]), score, row_scores)
        self.history.append(Progress(self.recipe.name, epoch, train_nll, -score))


def race(
    entrants: list[Entrant],
    table: Table,
    until: int,
    parallel: Parallel,
    report: Callable[[float], None],
) -> None:
    """Train up to step `until`, leaving in each entrant its best checkpoint."""
    for step in _rounds(until):
        if not (running := [entrant for entrant in entrants if entrant.running]):
            break
        play_round(running, table, table, step, parallel)
        leader = max(entrant.best.score for entrant in entrants)
        for entrant in running:
            hopeless = entrant.best.score + 3 * entrant.gain < leader - HOPELESS
            if entrant.early_stopping and step >= MIN_STEPS:
                entrant.running &= entrant.stale < PATIENCE and not hopeless
        report(step / max(until, 1))


def play_round(
    entrants: list[Entrant], source: Table, judges: Table, step: int, parallel: Parallel
) -> None:
    """Train on `source` up to this step, then review each entrant on its rows of `judges`."""
    members = [member for entrant in entrants for member in entrant.members]
    cohorts = [members] if compiling.on_accelerator() else [[member] for member in members]
    n_pairs = math.ceil(MIN_DRAWS / (2 * len(entrants[0].members)))
    played = parallel(delayed(_play)(cohort, source, judges, step, n_pairs) for cohort in cohorts)
    results = (result for cohort in played for result in cohort)
    for entrant in entrants:
        # A worker in another process returns copies of the members.
        returned, stacks, scores = zip(*[next(results) for _ in entrant.members], strict=True)
        entrant.members = list(returned)
        entrant.review(np.vstack(stacks), np.hstack(scores), judges.weights[entrant.held])


def _play(
    cohort: list[Member], source: Table, judges: Table, step: int, n_pairs: int
) -> list[tuple[Member, Floats32, Floats]]:
    if step:
        cohort = advance(cohort, source, step)
    with np.errstate(all="ignore"):
        stacks = [member.networks(n_pairs) for member in cohort]
        return [
            (member, stack, member.judge(judges, stack, WIDENINGS))
            for member, stack in zip(cohort, stacks, strict=True)
        ]


def _rounds(until: int) -> Iterator[int]:
    """Step 0 comes first: an untrained network is the fallback, and on a tiny table a rival."""
    step = 0
    while step < until:
        yield step
        step = int(min(step * GROWTH, step + LONGEST_ROUND * until)) + FIRST_ROUND
    yield until
