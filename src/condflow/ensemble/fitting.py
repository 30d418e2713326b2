"""A whole fit: folds, features, a candidate for each recipe, and the ensemble of the best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from joblib import Parallel

from condflow.data.examples import Examples, Stream
from condflow.data.folds import Fold, random_folds, stated_folds
from condflow.data.schema import Schema
from condflow.ensemble import temperature
from condflow.ensemble.calibration import calibrate
from condflow.ensemble.early_stopping import Candidate, train_candidates, train_round
from condflow.ensemble.ensemble import Ensemble, HistoryPoint, RecipeResult
from condflow.ensemble.plan import Plan
from condflow.ensemble.preparation import Features
from condflow.ensemble.stacking import stacking_weights
from condflow.features.imputation import MultipleImputation
from condflow.nn.heads import Head
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Floats
from condflow.targets.axis import Axis
from condflow.training.batches import BatchLoader
from condflow.training.member import Member
from condflow.training.recipes import SCREENED, Recipe

MIN_FOLDS = 5
MAX_HELD_ROWS = 8000  # for one network: more would steer no better


class Fitted(NamedTuple):
    ensemble: Ensemble
    results: list[RecipeResult]
    history: list[HistoryPoint]
    axes: tuple[Axis, ...]


def fit_ensemble(
    plan: Plan,
    head: Head,
    schema: Schema,
    axes: tuple[Axis, ...],
    train: Examples,
    validation: Examples | None,
    stream: Stream | None,
    rng: np.random.Generator,
    parallel: Parallel,
    report: Callable[[float], None],
) -> Fitted:
    stated, every_row = stated_folds(plan.cv, train, rng), Fold.everything(len(train))
    folds = _member_folds(plan, train, validation, stated, rng)
    features = Features.fit(plan, schema, train, validation, stream, stated, rng, parallel)
    data, layout = features.data, features.inputs.layout
    network = MLP(features.inputs.width, plan.hidden_sizes, plan.activation, head)
    schedule = plan.schedule(max(len(fold.train) for fold in folds))

    def candidate(recipe: Recipe, folds: list[Fold], early_stopping: bool) -> Candidate:
        members = []
        for fold, stream_rng in zip(folds, rng.spawn(len(folds)), strict=True):
            loader = BatchLoader(
                network, recipe, schedule, layout["numbers"], fold.train, stream_rng
            )
            used = features.used_by(recipe, fold.train)
            members.append(Member.start(loader, fold, used, layout["base_learners"], data))
        return Candidate(recipe, members, early_stopping)

    candidates = [
        candidate(recipe, folds, plan.early_stopping)
        for recipe in plan.recipes
        if SCREENED not in recipe.reads or features.screening_pays(every_row.train)
    ]
    train_candidates(candidates, data, schedule.n_steps, parallel, report)
    weights, cooling = _combine(candidates, data.weights, plan)
    if stream:
        chosen = [candidates[index] for index in np.flatnonzero(weights)]
        _train_on_stream(chosen, stream, features, plan, parallel, report)
        weights, cooling = _combine(candidates, data.weights, plan)

    # A time series' splitter never trains on the newest rows, which matter most.
    refit = stated and len(np.unique(np.concatenate([fold.train for fold in folds]))) < len(train)
    n_distinct = len(folds) if validation is None else 1  # members of the same rows err alike
    results, stacks, member_temperatures, member_weights = [], [], [], []
    for each, weight in zip(candidates, weights.tolist(), strict=True):
        best = each.best
        log_temperature = temperature.for_average(best.log_temperature, n_distinct) - cooling
        results.append(
            RecipeResult(each.recipe, weight, best.epoch, -best.score, math.exp(log_temperature))
        )
        if weight and refit:
            each = candidate(each.recipe, [every_row] * len(folds), early_stopping=False)
            train_candidates([each], data, best.step, parallel, report)
        if weight:
            stacks.append(stack := each.best.stack)
            by_target = temperature.for_average(best.log_temperature + best.offsets, n_distinct)
            member_temperatures.append(
                (by_target - cooling).repeat(len(stack) // len(folds), axis=0)
            )
            member_weights += [weight / len(stack)] * len(stack)

    ensemble = Ensemble(
        features.inputs,
        features.read_by([result.recipe for result in results if result.weight]).base_learners,
        MultipleImputation.fit(features.inputs.encoder, train.columns, len(member_weights), rng),
        network,
        np.vstack(stacks),
        np.vstack(member_temperatures).T,
        np.array(member_weights),
    )
    axes = calibrate(
        axes, train, lambda rows: ensemble.density_of_inputs(data.x[rows]), bool(stream)
    )
    return Fitted(ensemble, results, [point for each in candidates for point in each.history], axes)


def _member_folds(
    plan: Plan,
    train: Examples,
    validation: Examples | None,
    stated: list[Fold] | None,
    rng: np.random.Generator,
) -> list[Fold]:
    """One for each member of a recipe."""
    n, count = len(train), plan.n_members or plan.members_per_recipe
    if validation is not None:
        folds = [Fold(np.arange(n), n + np.arange(len(validation)))]
    elif stated:
        folds, count = stated, plan.n_members or len(stated)
    elif plan.early_stopping:
        folds = random_folds(train, max(count, MIN_FOLDS, n // MAX_HELD_ROWS), rng, limit=count)
    else:
        folds = [Fold.everything(n)]
    # From the end, since a time series' last splits have the most rows.
    return [folds[index % len(folds)] for index in range(-count, 0)]


def _combine(
    candidates: list[Candidate], row_weights: np.ndarray, plan: Plan
) -> tuple[Floats, float]:
    """The candidates' weights, and what comes off all their log temperatures."""
    if len(candidates) == 1 or plan.n_members:
        return np.eye(len(candidates))[np.argmax([each.best.score for each in candidates])], 0.0
    parts = [(each.best.row_scores, each.best.log_temperature) for each in candidates]
    row_weights = row_weights[candidates[0].held]
    weights = stacking_weights(np.array([temperature.scores_at(*p) for p in parts]), row_weights)
    return weights, temperature.best_cooling(parts, weights, row_weights)


def _train_on_stream(
    candidates: list[Candidate],
    stream: Stream,
    features: Features,
    plan: Plan,
    parallel: Parallel,
    report: Callable[[float], None],
) -> None:
    """Train on through rows that do not fit in memory, a shuffled chunk at a time."""
    passes, seen = plan.passes(stream.n_rows), 0
    n_steps = math.ceil(passes * stream.n_rows / plan.batch_size)
    features = features.read_by([each.recipe for each in candidates])
    for each in candidates:
        each.running, each.members = True, [member.restarted(n_steps) for member in each.members]
    for chunk in (chunk for _ in range(passes) for chunk in stream.chunks()):
        if not (candidates := [each for each in candidates if each.running]):
            break
        for member in (member for each in candidates for member in each.members):
            member.loader.switch_to(np.arange(len(chunk)))
        seen += len(chunk)
        step = max(math.ceil(seen / plan.batch_size), candidates[0].members[0].step + 1)
        train_round(candidates, features.of_chunk(chunk), features.data, step, parallel)
        report(step / n_steps)
