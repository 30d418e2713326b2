"""A whole fit: folds, features, model selection, calibration, and what unfamiliar rows need."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel

from condflow.data.examples import Examples, Stream
from condflow.data.folds import Fold, random_folds, stated_folds
from condflow.data.schema import Schema
from condflow.distribution.density import Density
from condflow.ensemble.calibration import calibrate
from condflow.ensemble.constrained import Constrained
from condflow.ensemble.detection import detect_dependence
from condflow.ensemble.early_stopping import Candidate
from condflow.ensemble.ensemble import Ensemble, HistoryPoint, RecipeResult
from condflow.ensemble.extrapolation import Extrapolation
from condflow.ensemble.frequency import balanced_rate
from condflow.ensemble.plan import Plan
from condflow.ensemble.preparation import Features
from condflow.ensemble.selection import Choice, Trainer
from condflow.ensemble.twins import fit_gate
from condflow.features.dependence import Dependence
from condflow.features.imputation import MultipleImputation
from condflow.features.novelty import Novelty
from condflow.nn.heads import Head
from condflow.nn.mlp import MLP
from condflow.nn.offset_heads import CountHead, ShiftedHead
from condflow.numerics.arrays import Floats, Index
from condflow.targets.axis import Axis
from condflow.training.recipes import SCREENED

MIN_FOLDS = 5
MAX_HELD_ROWS = 8000  # for one network: more would steer no better


class Fitted(NamedTuple):
    ensemble: Ensemble
    axes: tuple[Axis, ...]
    novelty: Novelty
    dependence: Dependence | None
    results: list[RecipeResult]
    history: list[HistoryPoint]
    counts: Floats | None  # with an exposure: the training rows' expected ones, out of fold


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
    constrained: Constrained | None = None,
) -> Fitted:
    columns = train.columns
    if constrained:
        train = replace(train, columns=constrained.hide(columns))
        validation = validation and replace(
            validation, columns=constrained.hide(validation.columns)
        )
    stated = stated_folds(plan.cv, train, rng)
    folds = _member_folds(plan, train, validation, stated, rng)
    features = Features.fit(plan, schema, train, validation, stream, stated, rng, parallel)
    network = MLP(features.inputs.width, plan.hidden_sizes, plan.activation, head)
    schedule = plan.schedule(max(len(fold.train) for fold in folds))
    trainer = Trainer(plan, features, network, schedule, rng, parallel, report)
    recipes = [
        recipe
        for recipe in plan.recipes
        if SCREENED not in recipe.reads or features.screening_pays(np.arange(len(train)))
    ]
    choices = trainer.select(recipes, folds, stream)
    chosen = [choice for choice in choices if choice.weight]
    # A time series' splitter never trains on the newest rows, which matter most.
    trained = np.unique(np.concatenate([fold.train for fold in folds]))
    if stated and not stream and len(trained) < len(train):
        chosen = [_refitted(trainer, choice, len(train)) for choice in chosen]
    ensemble = _assemble(trainer, chosen, train)

    def predict(rows: Index) -> Density:
        context = None if train.context is None else train.context[rows]
        return ensemble.density_of_inputs(features.data.x[rows], context)

    counts = None
    if constrained and isinstance(head, CountHead):
        constrained, counts = balanced_rate(constrained, train, predict, head.binary)
    elif not (isinstance(head, ShiftedHead) and head.truncated):  # those rows are no fair sample
        axes = calibrate(axes, replace(train, proxies=None), predict, bool(stream))

    # What the user says of how to hold rows out takes precedence.
    told = stated or validation or stream or train.groups is not None or not plan.early_stopping
    found = None if told else detect_dependence(features, schema, train, parallel)
    imputation = ensemble.imputation.without_informative_gaps(train, ensemble.centres_and_spreads)
    ensemble = replace(ensemble, imputation=imputation)
    extrapolation = Extrapolation.fit(
        features.inputs.encoder,
        train.columns,
        features.relevance,
        found.position if found else None,
        tuple(axis.calibration for axis in axes),
        ensemble.centres_and_spreads,
    )
    ensemble = replace(ensemble, extrapolation=extrapolation, constrained=constrained)
    if found and found.dependence.kind != "category":  # imputation serves a new level
        ensemble = replace(ensemble, gate=fit_gate(trainer, found, recipes, train, chosen))

    novelty = Novelty.fit(features.inputs.encoder, columns, features.log_distances)
    history = [point for choice in choices for point in choice.candidate.history]
    dependence = found.dependence if found else None
    return Fitted(ensemble, axes, novelty, dependence, list(map(_result, choices)), history, counts)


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


def _refitted(trainer: Trainer, choice: Choice, n_rows: int) -> Choice:
    """The recipe's networks, trained anew on all rows for as long as the folds advised."""
    recipe, every_row = choice.candidate.recipe, Fold.everything(n_rows)
    members = [trainer.member(recipe, every_row) for _ in choice.candidate.members]
    again = Candidate(recipe, members, early_stopping=False)
    trainer.train([again], choice.candidate.best.step)
    return choice._replace(candidate=again)


def _assemble(trainer: Trainer, chosen: list[Choice], train: Examples) -> Ensemble:
    stacks, features = [choice.candidate.best.stack for choice in chosen], trainer.features
    size = len(stacks[0])  # a Bayesian member gives several networks
    log_temperatures = np.vstack([choice.log_temperatures for choice in chosen])
    weights = np.repeat([choice.weight / size for choice in chosen], size)
    effects = features.base_learners.encoding.table[:, 0] if features.base_learners else None
    return Ensemble(
        features.inputs,
        features.base_learners,
        MultipleImputation.fit(features.inputs.encoder, train, effects, len(weights), trainer.rng),
        trainer.network,
        np.vstack(stacks),
        log_temperatures.repeat(len(weights) // len(log_temperatures), axis=0).T,
        weights,
    )


def _result(choice: Choice) -> RecipeResult:
    best, temperature = choice.candidate.best, math.exp(np.median(choice.log_temperatures))
    return RecipeResult(
        choice.candidate.recipe, choice.weight, best.epoch, -best.score, temperature
    )
