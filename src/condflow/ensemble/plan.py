"""From the user's settings and the table's size to what will be trained."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from condflow.features.inputs import KINDS
from condflow.targets.target import is_auto
from condflow.training.recipes import (
    COLUMNS,
    NOISY,
    SCOUTED,
    SCREENED,
    SHARP,
    SMOOTH,
    SPARSE,
    STACKED,
    Recipe,
    Schedule,
)

RULE_OF_THUMB = (1.06, 4.0)
LARGE_TABLE, HUGE_TABLE = 20_000, 150_000  # rows
# On a small, a large and a huge table. Wider layers move further in one step, so rates are lower.
UNITS, BATCH_SIZES, RATE_DIVISORS = (64, 128, 128), (128, 256, 512), (1, 3, 3)
DEPTH = 2  # hidden layers
STEPS_PER_ROOT = 36  # of the rows, in batches of up to `FULL_BATCH`; larger ones take fewer steps
FULL_BATCH, MIN_STEPS, MIN_EPOCHS = 256, 1000, 3
STREAMED_ROWS = 10_000_000  # a shorter stream is read several times


@dataclass(frozen=True)
class Effort:
    recipes: tuple[Recipe, ...]
    members: tuple[int, int, int]  # of each recipe, on a small, a large and a huge table
    n_trees: int  # for each fold of the base learners; their final forest has twice as many
    work: float  # multiplies the number of steps
    n_processes: int = 1  # Gaussian processes that are averaged


EFFORTS = {
    "fast": Effort((SCOUTED, SHARP), members=(2, 2, 1), n_trees=10, work=0.6),
    "balanced": Effort((SCOUTED, SHARP, SMOOTH), members=(4, 4, 2), n_trees=16, work=1.0),
    "best": Effort(
        (SCOUTED, SHARP, SMOOTH, STACKED, NOISY), (10, 4, 3), n_trees=32, work=2.5, n_processes=4
    ),
}


@dataclass(frozen=True)
class Plan:
    effort: Effort
    recipes: tuple[Recipe, ...]
    hidden_sizes: tuple[int, ...]
    activation: str
    batch_size: int
    epochs: int | None
    early_stopping: bool
    n_members: int | None  # None lets several recipes share the model
    members_per_recipe: int
    bayesian: bool | str
    cv: Any

    @classmethod
    def of(cls, settings: dict[str, Any], n_rows: int, n_dimensions: int) -> Self:
        """`n_dimensions` counts features and targets."""

        def chosen(name: str, automatic: Any) -> Any:
            return automatic if is_auto(settings[name]) else settings[name]

        effort, epochs = EFFORTS[settings["effort"]], chosen("epochs", None)
        early_stopping = bool(chosen("early_stopping", epochs is None))
        size = (n_rows >= LARGE_TABLE) + (n_rows >= HUGE_TABLE)
        automatic = [
            replace(r, learning_rate=r.learning_rate / RATE_DIVISORS[size])
            for r in (*effort.recipes, SPARSE)
        ]
        recipes = _recipes(automatic, settings, n_rows, n_dimensions)
        automatic_batch = BATCH_SIZES[size]  # on a smaller table, it repeats rows
        return cls(
            effort,
            recipes if early_stopping else recipes[:1],  # nothing could choose among them
            tuple(map(int, chosen("hidden_sizes", [UNITS[size]] * DEPTH))),
            chosen("activation", "silu"),
            int(min(chosen("batch_size", automatic_batch), max(n_rows, automatic_batch))),
            epochs,
            early_stopping,
            chosen("n_members", None),
            effort.members[size],
            settings["bayesian"],
            settings["cv"],
        )

    def schedule(self, n_rows: int) -> Schedule:
        """For networks that train on this many rows."""
        if self.epochs is None:
            by_root = STEPS_PER_ROOT * min(1.0, FULL_BATCH / self.batch_size) * math.sqrt(n_rows)
            steps = max(MIN_STEPS, by_root, MIN_EPOCHS * n_rows / self.batch_size)
            n_steps = round(self.effort.work * steps)
        else:
            n_steps = math.ceil(self.epochs * max(n_rows / self.batch_size, 1))
        dropout = any(recipe.dropout for recipe in self.recipes) and bool(self.hidden_sizes)
        return Schedule(self.batch_size, n_steps, dropout, self.bayesian)

    def passes(self, n_rows: int) -> int:
        """Through a stream of this many rows."""
        return self.epochs or max(1, round(self.effort.work * STREAMED_ROWS / n_rows))


def _recipes(
    automatic: list[Recipe], settings: dict[str, Any], n_rows: int, n_dimensions: int
) -> tuple[Recipe, ...]:
    """With the user's values in place of their own, and without those that then are the same."""
    stated: dict[str, Any] = {}
    for name in ("x_noise", "y_noise", "dropout", "weight_decay", "learning_rate", "l1"):
        if not is_auto(value := settings[name]):
            stated[name] = _noise(value, n_rows, n_dimensions) if "noise" in name else float(value)
    allowed: tuple[str, ...] = (*KINDS, SCREENED)
    if settings["features"] == "plain":
        allowed = COLUMNS
    elif stated.get("x_noise"):  # expansions of the clean columns would undo the noise
        allowed = (*COLUMNS, "base_learners", SCREENED)
    distinct: dict[Recipe, Recipe] = {}
    for recipe in automatic:
        if SCREENED in recipe.reads and SCREENED not in allowed:
            continue
        changed = replace(
            recipe, reads=tuple(kind for kind in recipe.reads if kind in allowed), **stated
        )
        distinct.setdefault(replace(changed, name=""), changed)
    return tuple(distinct.values())


def _noise(setting: Any, n_rows: int, n_dimensions: int) -> float:
    if isinstance(setting, Real):
        return float(setting)
    scale, order = RULE_OF_THUMB if isinstance(setting, str) else setting
    return float(scale * n_rows ** (-1 / (order + n_dimensions)))
