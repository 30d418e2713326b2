"""Trains the twins that serve unfamiliar rows where rows depend on each other. See `gate.py`."""

import numpy as np
from joblib import delayed

from condflow.data.examples import Examples
from condflow.data.folds import Fold
from condflow.ensemble.gate import Gate, Horizon
from condflow.ensemble.selection import Choice, Trainer
from condflow.features.dependence import Found
from condflow.nn.batched_mlp import BatchedMLP
from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import digests
from condflow.training.batches import Floats32, TrainingData
from condflow.training.member import Member, train
from condflow.training.recipes import Recipe

DRIFT = (
    0.08  # in log temperature: the next stretch is a little stranger than the held-out ones were
)
NOT_AVERAGED = 0.6  # the share of the ensemble's usual cut in temperature that is taken back


def fit_gate(
    trainer: Trainer,
    found: Found,
    recipes: list[Recipe],
    examples: Examples,
    near: list[Choice],
    near_data: TrainingData,
) -> Gate:
    """`trainer` has the features of the blocked folds, and `near` is what random folds chose."""
    folds, data = found.folds(examples), trainer.features.data
    far = [choice for choice in trainer.select(recipes, folds) if choice.weight]

    squares = _squared_scores(max(far, key=lambda choice: choice.weight), data)
    in_sequence = found.dependence.kind != "clusters"

    # Each network's twin gets a recipe, so that the twins together have the far recipes' weights.
    members = [(choice, index) for choice in near for index in range(len(choice.log_temperatures))]
    weights = np.array([choice.weight / len(choice.log_temperatures) for choice, _ in members])
    picks = np.searchsorted(
        np.cumsum([c.weight for c in far])[:-1], np.cumsum(weights) - weights / 2
    )
    tasks = []
    for (choice, index), pick in zip(members, picks, strict=True):
        draws = np.split(choice.candidate.best.stack, len(choice.log_temperatures))[index]
        # With the same shared weights, the outputs of the two can be mixed.
        shared, best = trainer.network.parts(draws[0]).shared, far[pick].candidate.best
        twin = trainer.member(far[pick].candidate.recipe, Fold.everything(len(examples)), shared)
        wanted = far[pick].log_temperatures.mean(axis=0)
        if in_sequence:  # a drift surprises all networks alike, so that little averages away
            wanted += DRIFT + NOT_AVERAGED * np.maximum(best.log_temperature - np.median(wanted), 0)
        warmer = wanted - choice.log_temperatures[index]
        tasks.append(delayed(_trained)(twin, data, best.step, len(draws), warmer))

    inputs, keys = trainer.features.remoteness, digests(examples.columns[:, found.key])
    _, labels, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    among = np.column_stack([near_data.x[:, inputs], sizes[labels] > 1])
    apart = [np.column_stack([data.x[h][:, inputs], np.isin(keys[h], keys[t])]) for t, h in folds]
    coefficients = Gate.coefficients_for(among, np.vstack(apart))
    horizon = None
    if found.dependence.kind == "time" and found.position is not None:
        times = found.units
        horizons = np.concatenate([times[fold.held] - times[fold.train].max() for fold in folds])
        horizon = Horizon.fit(found.position, times, horizons, np.concatenate(squares))
    twins = np.vstack(trainer.parallel(tasks))
    return Gate(twins, inputs, found.key, np.unique(keys), coefficients, horizon)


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
