"""One network in training."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from scipy.optimize import nnls

from condflow.data.folds import Fold
from condflow.ensemble.recipes import Recipe, Schedule
from condflow.features.base_learners import N_GUESSES
from condflow.nn import variational
from condflow.nn.batched_mlp import Stack
from condflow.nn.mlp import Network
from condflow.numerics.arrays import Floats, logsumexp
from condflow.numerics.parallel import slices
from condflow.training import compilation as compiling
from condflow.training import optimizer as steps
from condflow.training.batches import Feeder, Floats32, Table, dequantised

SKIP_PACE = 0.1  # the linear path moves the locations directly, so it learns more slowly
SOUND_SHARE = 0.9  # with fewer finite steps than this, training has diverged
BIAS_PACE = 4.0  # the overall shape should be in place before any dependence on x overfits
JUDGED_ROWS = 2048  # at once
START_ROWS = 20_000


@dataclass
class Member:
    feeder: Feeder
    fold: Fold
    state: steps.State
    knobs: steps.Knobs
    draw_seed: int
    step: int = 0
    epoch: float = 0.0
    train_nll: float = np.nan  # the mean over the last stretch of steps, noise included

    @classmethod
    def start(
        cls,
        network: Network,
        recipe: Recipe,
        schedule: Schedule,
        layout: dict[str, slice],
        used: Floats,
        table: Table,
        fold: Fold,
        rng: np.random.Generator,
    ) -> Self:
        """`used` marks the inputs that it reads."""
        rows = fold.train[:: 1 + len(fold.train) // START_ROWS]
        y = table.points[rows].astype(float)
        weights = network.initial_weights(used, network.head.initial_shared(y, rng), rng)
        if "scouts" in recipe.reads:
            _start_at_scouts(
                network, weights, table.x[rows], y, table.weights[rows], layout["scouts"]
            )

        pace, matrices = np.ones(network.size), np.zeros(network.size)
        parts = network.parts(pace)
        parts.layers[0][:] *= used
        parts.layers[-1][:, 0] *= BIAS_PACE
        parts.skip[:] *= SKIP_PACE * used
        parts.shared[: network.head.n_frozen] = 0.0
        for layer in network.parts(matrices).layers:
            layer[:, 1:] = 1.0
        sparse = matrices.copy()
        network.parts(sparse).skip[:, 1:] = 1.0
        prior = None
        if schedule.bayesian:
            prior = variational.Prior.of(network, pace, schedule.learned_prior, len(fold.train))
            weights = np.append(weights, np.full(network.size, variational.INITIAL_LOG_DEVIATION))
            pace = np.tile(pace, 2)
            matrices, sparse = (np.append(mask, 0 * mask) for mask in (matrices, sparse))

        knobs = steps.Knobs(
            pace.astype(np.float32),
            (recipe.weight_decay * matrices).astype(np.float32),
            (recipe.l1 * sparse).astype(np.float32),
            np.float32(recipe.dropout),
            prior,
        )
        return cls(
            Feeder(network, recipe, schedule, layout["numbers"], fold.train, rng),
            fold,
            steps.State(*np.array([weights, weights, 0 * weights, 0 * weights], dtype=np.float32)),
            knobs,
            int(rng.integers(2**63)),
        )

    def restarted(self, n_steps: int) -> Self:
        """With the same weights, at the start of a schedule of this length."""
        schedule = replace(self.feeder.schedule, n_steps=n_steps)
        return replace(self, feeder=replace(self.feeder, schedule=schedule), step=0)

    def networks(self, n_pairs: int) -> Floats32:
        """The weights that predict, stacked: one vector, or mirrored pairs of posterior draws."""
        average = self.state.average
        if self.knobs.prior is None:
            return average[None]
        # The same draws every time, so that their noise steers no stopping.
        rng = np.random.default_rng(self.draw_seed)
        jitter = rng.standard_normal((n_pairs, len(average) // 2), dtype=np.float32)
        return variational.draw(average, self.knobs.prior, np.vstack([jitter, -jitter]))

    def judge(self, table: Table, stack: Floats32, widenings: Floats) -> Floats:
        """The held rows' log likelihood at each of these widenings."""
        network, held, rng = self.feeder.network, self.fold.held, np.random.default_rng(0)
        scores = np.empty((len(stack), len(widenings), len(held)), dtype=np.float32)
        networks = [Stack(network, weights[None]) for weights in stack]
        for block in slices(len(held), JUDGED_ROWS):
            rows = held[block]
            y, upper = dequantised(
                table.lower[rows], None if table.upper is None else table.upper[rows], rng
            )
            for own, alone in zip(scores, networks, strict=True):
                own[:, block] = network.head.log_likelihood(
                    alone.raw(table.x[rows]),
                    alone.shared,
                    y.T,
                    None if upper is None else upper.T,
                    widenings[:, None].astype(np.float32),
                )
        return logsumexp(scores) - np.log(len(stack)) if len(stack) > 1 else scores[0]


def _start_at_scouts(
    network: Network, weights: Floats, x: Floats32, y: Floats, row_weights: Floats32, scouts: slice
) -> None:
    """Set the locations to the best mix of the scouts' guesses, and the scales to its error."""
    skip, d, root = network.parts(weights).skip, y.shape[1], np.sqrt(row_weights)
    for target in range(d):
        columns = scouts.start + target + d * np.arange(N_GUESSES)
        both = np.column_stack([x[:, columns], y[:, target]])
        mean = np.average(both, axis=0, weights=row_weights)
        centred = (both - mean) * root[:, None]
        mix = nnls(centred[:, :-1], centred[:, -1])[0]
        skip[target, columns] = mix / max(mix.sum() / 1.2, 1.0)
        skip[target, 0] = mean[-1] - mean[:-1] @ skip[target, columns]
    errors = np.average((y - x @ skip.T) ** 2, axis=0, weights=row_weights)
    network.parts(weights).layers[-1][network.head.slots.log_scale, 0] = np.log(errors + 1e-6) / 2


def advance(members: list[Member], table: Table, until: int) -> list[Member]:
    """The members, which are all at one step, trained on: in one program, if there are several."""
    # The originals stay as they are, so that a task which is run again gives the same result.
    members = [replace(member, feeder=member.feeder.copy()) for member in members]
    stacked, first = len(members) > 1, members[0]

    def stack(parts: list[Any]) -> Any:
        return jax.tree.map(lambda *arrays: np.stack(arrays), *parts) if stacked else parts[0]

    state = stack([member.state for member in members])
    knobs = jax.device_put(stack([member.knobs for member in members]))
    losses, capacity = [], first.feeder.capacity
    for done in range(first.step, until, capacity):
        n_steps = min(capacity, until - done)
        batches = stack([member.feeder.batches(table, done, n_steps) for member in members])
        arguments = (state, batches, knobs, np.int32(n_steps))
        # Waiting only now lets NumPy prepare these batches while the last ones are computed.
        jax.block_until_ready(state)
        state, loss = compiling.program(first.feeder.network, arguments, stacked)(*arguments)
        losses.append(loss)

    n_steps = until - first.step
    totals, counts = np.sum(jax.device_get(losses), axis=0).reshape(-1, 2).T
    mean_losses = totals / np.where(counts >= SOUND_SHARE * n_steps, counts, np.nan)
    states = np.array(jax.device_get(state)).reshape(len(state), len(members), -1)
    for index, member in enumerate(members):
        member.state, member.step = steps.State(*states[:, index]), until
        member.epoch += n_steps * min(first.feeder.schedule.batch_size / len(member.fold.train), 1)
        member.train_nll = float(mean_losses[index])
    return members
