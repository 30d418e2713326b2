"""Recipes train side by side, in rounds, and held-out rows decide when each one stops."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from condflow.neural import compiling
from condflow.neural.batches import Floats32, Table
from condflow.neural.ensemble import Progress
from condflow.neural.members import Member, advance
from condflow.neural.recipes import Recipe, Schedule
from condflow.numerics.arrays import Floats

# Networks grow overconfident long before their locations stop improving, so each is judged with
# its scales widened by the best of these log factors.
WIDENINGS = np.array([-0.15, 0.0, 0.15, 0.35, 0.6, 1.0])
PATIENCE = 2  # rounds without a gain
MIN_STEPS = 150
FIRST_ROUND, GROWTH, LONGEST_ROUND = 10, 1.5, 0.2  # the last is a share of all steps
HOPELESS = 0.15  # nats behind the leader, even if the last round's gain came three more times
MIN_DRAWS = 16


@dataclass(frozen=True)
class Checkpoint:
    step: int
    stacks: list[Floats32]  # the networks of each member
    widening: float
    score: float  # the held-out log likelihood; NaN without held-out rows
    row_scores: Floats


@dataclass
class Entrant:
    """The members of one recipe. They stop together, so all held-out rows inform that choice."""

    recipe: Recipe
    members: list[Member]
    best: Checkpoint = field(init=False)
    history: list[Progress] = field(default_factory=list)
    running: bool = True
    stale: int = 0
    gain: float = np.inf


def race(
    entrants: list[Entrant],
    table: Table,
    until: int,
    parallel: Parallel,
    report: Callable[[float], None],
) -> None:
    """Train up to step `until`, leaving in each entrant its best checkpoint."""
    schedule = entrants[0].members[0].feeder.schedule
    for step in _rounds(until):
        running = [entrant for entrant in entrants if entrant.running]
        if not running:
            break
        members = [member for entrant in running for member in entrant.members]
        cohorts = [members] if compiling.on_accelerator() else [[member] for member in members]
        n_draws = 2 * -(-MIN_DRAWS // (2 * len(running[0].members)))
        widenings = WIDENINGS if schedule.early_stopping else np.zeros(1)
        results = parallel(
            delayed(_round)(cohort, table, step, n_draws, widenings) for cohort in cohorts
        )
        each = (result for cohort in results for result in cohort)
        for entrant in running:
            entrant.members, stacks, scores = map(
                list, zip(*[next(each) for _ in entrant.members], strict=True)
            )
            _review(entrant, stacks, np.hstack(scores), widenings, table, schedule)
        if schedule.early_stopping and step >= MIN_STEPS:
            leader = max(entrant.best.score for entrant in entrants)
            for entrant in running:
                hopeless = entrant.best.score + 3 * entrant.gain < leader - HOPELESS
                entrant.running &= entrant.stale < PATIENCE and not hopeless
        report(step / until)


def _rounds(until: int) -> Iterator[int]:
    """Step 0 comes first: an untrained network is the fallback, and on a tiny table a rival."""
    step = 0
    while step < until:
        yield step
        step = int(min(step * GROWTH, step + LONGEST_ROUND * until)) + FIRST_ROUND
    yield until


def _round(
    cohort: list[Member], table: Table, step: int, n_draws: int, widenings: Floats
) -> list[tuple[Member, Floats32, Floats]]:
    if step:
        advance(cohort, table, step)
    with np.errstate(all="ignore"):
        stacks = [member.networks(n_draws) for member in cohort]
        return [
            (member, stack, member.judge(table, stack, widenings))
            for member, stack in zip(cohort, stacks, strict=True)
        ]


def _review(
    entrant: Entrant,
    stacks: list[Floats32],
    scores: Floats,
    widenings: Floats,
    table: Table,
    schedule: Schedule,
) -> None:
    members, step = entrant.members, entrant.members[0].step
    train_nll = float(np.mean([member.train_nll for member in members]))
    if step and not (np.isfinite(train_nll) and np.isfinite(stacks).all()):
        warnings.warn(
            f"Training diverged: the loss of the {entrant.recipe.name!r} networks was not finite "
            f"by step {step}. They keep their last good weights, from step {entrant.best.step}. "
            "Try a smaller learning_rate.",
            ConvergenceWarning,
            stacklevel=2,
        )
        entrant.running = False
        return

    weights = table.weights[np.concatenate([member.fold.held for member in members])]
    scores = np.nan_to_num(scores, nan=-1e30, neginf=-1e30)
    means = scores @ weights / weights.sum() if len(weights) else np.full(len(widenings), np.nan)
    # On a tie, as for a head without scales, the widening nearest to none wins.
    choice = int(np.argmax(means - 1e-6 * np.abs(widenings)))
    latest = Checkpoint(
        step, stacks, float(widenings[choice]), float(means[choice]), scores[choice]
    )
    if step:
        entrant.gain = max(latest.score - entrant.best.score, 0.0)
        entrant.stale = 0 if entrant.gain else entrant.stale + 1
    if not step or entrant.gain > 0 or not schedule.early_stopping:
        entrant.best = latest
    epoch = step * schedule.batch_size / np.mean([len(member.fold.train) for member in members])
    entrant.history.append(Progress(entrant.recipe.name, float(epoch), train_nll, -latest.score))
