"""Candidates train side by side, in rounds, and held-out rows decide when each one stops."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from condflow.ensemble.ensemble import HistoryPoint
from condflow.ensemble.temperature import LOG_TEMPERATURES, target_offsets
from condflow.numerics.arrays import Floats
from condflow.training import compilation
from condflow.training.batches import Floats32, TrainingData
from condflow.training.member import Member, train
from condflow.training.recipes import Recipe

PATIENCE = 2  # rounds without a gain
MIN_STEPS = 150
FIRST_ROUND, GROWTH, LONGEST_ROUND = 10, 1.5, 0.2  # the last is a share of all steps
# A candidate stops if it would be so many nats behind even after so many more of its last gain.
HOPELESS_GAP, HOPED_ROUNDS = 0.15, 3
MIN_DRAWS = 16  # from a Bayesian recipe's members together
WORST_SCORE = -1e30


@dataclass(frozen=True)
class Checkpoint:
    step: int
    epoch: float
    stack: Floats32  # the networks of all members
    offsets: Floats  # (members, d), of each target's log temperature
    log_temperature: float
    score: float  # the held-out log likelihood; NaN without held-out rows
    row_scores: Floats  # (temperatures, held-out rows)


@dataclass
class Candidate:
    """The members of one recipe. They stop together, so all held-out rows inform that choice."""

    recipe: Recipe
    members: list[Member]
    early_stopping: bool
    best: Checkpoint = field(init=False)
    history: list[HistoryPoint] = field(default_factory=list)
    running: bool = True
    rounds_without_gain: int = 0
    gain: float = math.inf

    @property
    def held(self) -> np.ndarray:
        return np.concatenate([member.fold.held for member in self.members])

    def keep_if_best(
        self, stack: Floats32, offsets: Floats, row_scores: Floats, row_weights: Floats32
    ) -> None:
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
        choice = np.argmax(scores) if self.early_stopping else np.argmin(np.abs(LOG_TEMPERATURES))
        score, epoch = float(scores[choice]), float(np.mean([m.epoch for m in self.members]))
        if started:
            self.gain = max(score - self.best.score, 0.0)
            self.rounds_without_gain = 0 if self.gain else self.rounds_without_gain + 1
        if self.gain or not self.early_stopping:
            self.best = Checkpoint(
                step,
                epoch,
                stack,
                offsets * self.early_stopping,
                LOG_TEMPERATURES[choice],
                score,
                row_scores,
            )
        self.history.append(HistoryPoint(self.recipe.name, epoch, train_nll, -score))


def train_candidates(
    candidates: list[Candidate],
    data: TrainingData,
    until: int,
    parallel: Parallel,
    report: Callable[[float], None],
) -> None:
    """Train up to step `until`, leaving in each candidate its best checkpoint."""
    for step in _rounds(until):
        if not (running := [candidate for candidate in candidates if candidate.running]):
            break
        train_round(running, data, data, step, parallel)
        leader = max(candidate.best.score for candidate in candidates)
        for candidate in running:
            hopeless = candidate.best.score + HOPED_ROUNDS * candidate.gain < leader - HOPELESS_GAP
            if candidate.early_stopping and step >= MIN_STEPS:
                candidate.running &= candidate.rounds_without_gain < PATIENCE and not hopeless
        report(step / max(until, 1))


def train_round(
    candidates: list[Candidate],
    data: TrainingData,
    validation: TrainingData,
    step: int,
    parallel: Parallel,
) -> None:
    """Train on `data` up to this step, then score each member on its rows of `validation`."""
    members = [member for candidate in candidates for member in candidate.members]
    tasks = [members] if compilation.on_accelerator() else [[member] for member in members]
    n_pairs = math.ceil(MIN_DRAWS / (2 * len(candidates[0].members)))
    done = parallel(delayed(_train_task)(task, data, validation, step, n_pairs) for task in tasks)
    results = (result for task in done for result in task)
    for candidate in candidates:
        # A worker in another process returns copies of the members.
        returned, stacks, offsets, scores = zip(
            *[next(results) for _ in candidate.members], strict=True
        )
        candidate.members = list(returned)
        row_weights = validation.weights[candidate.held]
        candidate.keep_if_best(np.vstack(stacks), np.array(offsets), np.hstack(scores), row_weights)


def _train_task(
    members: list[Member], data: TrainingData, validation: TrainingData, step: int, n_pairs: int
) -> list[tuple[Member, Floats32, Floats, Floats]]:
    if step:
        members = train(members, data, step)
    results, d = [], validation.lower.shape[1]
    for member in members:
        with np.errstate(all="ignore"):
            stack, offsets = member.networks(n_pairs), np.zeros(d)
            if d > 1 and len(member.fold.held):
                offsets = target_offsets(*member.base_variances(validation, stack[0]))
            scores = member.validate(validation, stack, offsets[:, None] + LOG_TEMPERATURES)
        results.append((member, stack, offsets, scores))
    return results


def _rounds(until: int) -> Iterator[int]:
    """Step 0 comes first: on a tiny table, the untrained network may be the best."""
    step = 0
    while step < until:
        yield step
        step = int(min(step * GROWTH, step + LONGEST_ROUND * until)) + FIRST_ROUND
    yield until
