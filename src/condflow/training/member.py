"""One network in training: its steps, and its score on the rows that it holds out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from condflow.data.folds import Fold
from condflow.nn import variational
from condflow.nn.batched_mlp import BatchedMLP
from condflow.numerics.arrays import Floats, Index, logsumexp
from condflow.numerics.parallel import slices
from condflow.training import compilation, optimizer
from condflow.training.batches import BatchLoader, Floats32, TrainingData
from condflow.training.initialization import initial_weights

MIN_FINITE_SHARE = 0.9  # of the steps; with fewer finite losses, training has diverged
VALIDATED_ROWS = 2048  # at once


@dataclass
class Member:
    loader: BatchLoader
    fold: Fold
    state: optimizer.State
    hyper: optimizer.Hyperparameters
    draw_seed: int
    step: int = 0
    epoch: float = 0.0
    train_nll: float = np.nan  # the mean over the last stretch of steps, noise included

    @classmethod
    def start(
        cls,
        loader: BatchLoader,
        fold: Fold,
        used: Floats,
        predictions: Index,
        data: TrainingData,
        shared: Floats | None = None,
    ) -> Self:
        """`used` scales the inputs, some of which are `predictions`. `shared` stays fixed."""
        network, bayesian, rng = loader.network, loader.schedule.bayesian, loader.rng
        weights = initial_weights(network, used, predictions, data, fold.train, rng)
        if shared is not None:
            network.parts(weights).shared[:] = shared
        if bayesian:
            weights = np.append(weights, np.full(network.size, variational.INITIAL_LOG_DEVIATION))
        hyper = optimizer.Hyperparameters.of(
            network, loader.recipe, used, bayesian, len(fold.train)
        )
        if shared is not None:
            network.parts(hyper.rate_multiplier[: network.size]).shared[:] = 0.0
        return cls(loader, fold, optimizer.State.at(weights), hyper, int(rng.integers(2**63)))

    def restarted(self, n_steps: int) -> Self:
        """With the same weights, at the start of a schedule of this length."""
        schedule = replace(self.loader.schedule, n_steps=n_steps)
        return replace(self, loader=replace(self.loader, schedule=schedule), step=0)

    def networks(self, n_pairs: int) -> Floats32:
        """The weights that predict, stacked: one vector, or mirrored pairs of posterior draws."""
        average = self.state.average
        if self.hyper.prior is None:
            return average[None]
        # The same draws every time, so that their noise steers no stopping.
        rng = np.random.default_rng(self.draw_seed)
        noise = rng.standard_normal((n_pairs, len(average) // 2), dtype=np.float32)
        return variational.draw(average, self.hyper.prior, np.vstack([noise, -noise]))

    def base_variances(self, data: TrainingData, weights: Floats32) -> tuple[Floats, int]:
        """The variance of each target in the base, on some held-out rows, and their number."""
        network, rows = self.loader.network, self.fold.held[:VALIDATED_ROWS]
        y, alone = (
            data.targets(rows, np.random.default_rng(0))[0],
            BatchedMLP(network, weights[None]),
        )
        squares = network.head.squared_scores(alone.raw(data.x[rows]), alone.shared, y.T)[:, 0]
        return np.average(squares, axis=1, weights=data.weights[rows]), len(rows)

    def validate(self, data: TrainingData, stack: Floats32, log_temperatures: Floats) -> Floats:
        """The held-out rows' log likelihood under `stack`, at each of the temperatures (d, T)."""
        network, held, rng = self.loader.network, self.fold.held, np.random.default_rng(0)
        scores = np.empty((len(stack), log_temperatures.shape[1], len(held)), dtype=np.float32)
        draws = [BatchedMLP(network, weights[None]) for weights in stack]
        for block in slices(len(held), VALIDATED_ROWS):
            y, upper = data.targets(held[block], rng)
            for index, draw in enumerate(draws):
                scores[index, :, block] = network.head.log_likelihood(
                    draw.raw(data.x[held[block]]),
                    draw.shared,
                    data.with_context(y, held[block]).T,
                    None if upper is None else upper.T,
                    log_temperatures[..., None].astype(np.float32),
                )
        return logsumexp(scores) - np.log(len(stack)) if len(stack) > 1 else scores[0]


def train(members: list[Member], data: TrainingData, until: int) -> list[Member]:
    """The members, which are all at one step, trained on: in one program, if there are several."""
    # The originals stay as they are, so that a task which is run again gives the same result.
    members = [replace(member, loader=member.loader.copy()) for member in members]
    loaders = [member.loader for member in members]
    stacked, start, capacity = len(members) > 1, members[0].step, loaders[0].capacity
    network, schedule = loaders[0].network, loaders[0].schedule

    def stack(parts: list[Any]) -> Any:
        return jax.tree.map(lambda *arrays: np.stack(arrays), *parts) if stacked else parts[0]

    state = stack([member.state for member in members])
    hyper, losses = jax.device_put(stack([member.hyper for member in members])), []
    for done in range(start, until, capacity):
        n_steps, steps = min(capacity, until - done), done + 1.0 + np.arange(capacity)
        batches = [loader.batches(data, n_steps) for loader in loaders]
        rates = [
            optimizer.schedule(e.recipe.learning_rate, schedule.n_steps, steps) for e in loaders
        ]
        arguments = (state, stack(batches), stack(rates), hyper, np.int32(n_steps))
        # Waiting only now lets NumPy prepare these batches while the last ones are computed.
        jax.block_until_ready(state)
        state, loss = compilation.program(network, arguments, stacked)(*arguments)
        losses.append(loss)

    totals, counts = np.sum(jax.device_get(losses), axis=0).reshape(-1, 2).T
    mean_losses = totals / np.where(counts >= MIN_FINITE_SHARE * (until - start), counts, np.nan)
    states = np.array(jax.device_get(state)).reshape(len(state), len(members), -1)
    for index, member in enumerate(members):
        member.state, member.step = optimizer.State(*states[:, index]), until
        member.epoch += (until - start) * min(schedule.batch_size / len(member.fold.train), 1)
        member.train_nll = float(mean_losses[index])
    return members
