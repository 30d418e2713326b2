"""Trains the twins that serve unfamiliar rows where rows depend on each other. See `gate.py`."""

from dataclasses import replace
from functools import partial

import numpy as np
from joblib import delayed

from condflow.data.examples import Examples
from condflow.data.folds import Fold
from condflow.data.subsampling import subsample
from condflow.ensemble.drift import Drift
from condflow.ensemble.gate import Gate, Horizon
from condflow.ensemble.preparation import Features
from condflow.ensemble.selection import Choice, Trainer
from condflow.features.base_learners import RIDGE_ROWS
from condflow.features.dependence import Found
from condflow.nn.batched_mlp import BatchedMLP
from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import digests
from condflow.numerics.ridge import Ridge
from condflow.training.batches import Floats32, TrainingData
from condflow.training.member import Member, train
from condflow.training.recipes import Recipe

MARGIN = 0.08  # in log temperature: the next stretch is a little stranger than the held-out ones
NOT_AVERAGED = 0.6  # the share of the ensemble's usual cut in temperature that is taken back


def fit_gate(
    trainer: Trainer, found: Found, recipes: list[Recipe], examples: Examples, near: list[Choice]
) -> Gate:
    """`near` is what the `trainer` chose on random folds."""
    folds, usual = found.folds(examples), trainer.features
    drift = _drift(trainer, found, examples)
    learned = drift.removed_from(examples) if drift else examples
    out_of_folds = partial(
        usual.for_folds, folds, plan=trainer.plan, rng=trainer.rng, parallel=trainer.parallel
    )
    blocked = read = out_of_folds(learned, same_rows=not drift)
    timeless = _without_time(found, learned, blocked, folds)
    if timeless:
        read = out_of_folds(timeless, same_rows=False)
    trainer = replace(trainer, features=read)
    far = [choice for choice in trainer.select(recipes, folds) if choice.weight]
    horizon = _horizon(found, folds, max(far, key=lambda choice: choice.weight), read.data)
    keys = digests(examples.columns[:, found.key])
    return Gate(
        twins=_twins(trainer, near, far, found.dependence.in_sequence),
        inputs=usual.remoteness,
        key=found.key,
        known=np.unique(keys),
        coefficients=_coefficients(usual, blocked, folds, keys),
        horizon=horizon,
        drift=drift,
        reads_time=not timeless,
        base_learners=read.base_learners if drift or timeless else None,
    )


def _drift(trainer: Trainer, found: Found, examples: Examples) -> Drift | None:
    movable = trainer.network.head.slots.location.size  # fixed kernels cannot follow a line
    # With a context, such as an exposure or a truncation, the targets cannot simply be shifted.
    if found.time_column is None or not movable or examples.context is not None:
        return None
    effects = trainer.features.partial_residuals(found.time_column, examples.points)
    return Drift.fit(found.time_column, found.units, effects, examples.weights)


def _without_time(
    found: Found, examples: Examples, blocked: Features, folds: list[Fold]
) -> Examples | None:
    """The examples with their time missing, if it only misleads about the next stretch.

    It does if a ridge regression without it beats every base learner that has it.
    """
    if found.time_column is None:
        return None
    columns, y, weights = examples.columns.copy(), examples.points, examples.weights
    columns[:, found.time_column] = np.nan
    x, with_time, without = blocked.inputs.encoder.transform(columns), [], []
    for past, held in folds:
        rows = past[subsample(len(past), RIDGE_ROWS)]
        errors = Ridge.fit(x[rows], y[rows], weights[rows]).predict(x[held]) - y[held]
        without.append(weights[held] @ np.abs(errors).sum(axis=1))
        errors = blocked.data.x[held][:, blocked.predictions] - y[held, :, None]
        with_time.append(weights[held] @ np.abs(errors).sum(axis=1))
    misleads = sum(without) < np.sum(with_time, axis=0).min()
    return replace(examples, columns=columns) if misleads else None


def _horizon(found: Found, folds: list[Fold], best: Choice, data: TrainingData) -> Horizon | None:
    if found.time_column is None:
        return None
    times, squares = found.units, np.concatenate(_squared_scores(best, data))
    horizons = np.concatenate([times[fold.held] - times[fold.train].max() for fold in folds])
    return Horizon.fit(found.time_column, times, horizons, squares)


def _coefficients(
    usual: Features, blocked: Features, folds: list[Fold], keys: np.ndarray
) -> Floats:
    """Of the gate, which tells rows that were held out in blocks from those held out at random."""
    _, labels, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    among = np.column_stack([usual.data.x[:, usual.remoteness], sizes[labels] > 1])
    remoteness = blocked.data.x[:, blocked.remoteness]
    apart = [
        np.column_stack([remoteness[fold.held], np.isin(keys[fold.held], keys[fold.train])])
        for fold in folds
    ]
    return Gate.coefficients_for(among, np.vstack(apart))


def _twins(trainer: Trainer, near: list[Choice], far: list[Choice], in_sequence: bool) -> Floats32:
    """One for each network, with recipes in the proportions of the `far` choices' weights."""
    members = [(choice, index) for choice in near for index in range(len(choice.log_temperatures))]
    weights = np.array([choice.weight / len(choice.log_temperatures) for choice, _ in members])
    edges = np.cumsum([choice.weight for choice in far])[:-1]
    picks = np.searchsorted(edges, np.cumsum(weights) - weights / 2)
    data, tasks = trainer.features.data, []
    for (choice, index), pick in zip(members, picks, strict=True):
        draws = np.split(choice.candidate.best.stack, len(choice.log_temperatures))[index]
        # With the same shared weights, the outputs of the two can be mixed.
        shared, best = trainer.network.parts(draws[0]).shared, far[pick].candidate.best
        twin = trainer.member(far[pick].candidate.recipe, Fold.everything(len(data.x)), shared)
        wanted = far[pick].log_temperatures.mean(axis=0)
        if in_sequence:  # a change surprises all networks alike, so that little averages away
            wanted += MARGIN + NOT_AVERAGED * np.maximum(
                best.log_temperature - np.median(wanted), 0
            )
        warmer = wanted - choice.log_temperatures[index]
        tasks.append(delayed(_trained)(twin, data, best.step, len(draws), warmer))
    return np.vstack(trainer.parallel(tasks))


def _trained(
    twin: Member, data: TrainingData, steps: int, n_draws: int, warmer: Floats
) -> Floats32:
    """The twin's weights, in which its temperature over that of its pair is folded."""
    network = twin.loader.network
    stack = (train([twin], data, steps)[0] if steps else twin).networks(n_draws // 2).copy()
    last, log_scale = network.parts(stack).layers[-1], network.head.slots.log_scale
    last[:, log_scale, 0] += warmer
    if not log_scale.size:  # the outputs are log weights of fixed kernels
        last *= np.exp(-2 * warmer.mean())
    return stack


def _squared_scores(choice: Choice, data: TrainingData) -> list[Floats]:
    """Of each fold's held-out rows, in the base distribution, averaged over the targets."""
    members, parts = choice.candidate.members, []
    for member, draws in zip(
        members, np.split(choice.candidate.best.stack, len(members)), strict=True
    ):
        network, held = member.loader.network, member.fold.held
        alone = BatchedMLP(network, draws[:1])
        squares = network.head.squared_scores(
            alone.raw(data.x[held]), alone.shared, data.points[held].T
        )
        parts.append(np.nan_to_num(squares.mean(axis=(0, 1))))
    return parts
