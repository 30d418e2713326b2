"""From the user's settings and the table's size to what will be trained."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from condflow.ensemble.recipes import COLUMNS, EFFORTS, SCREENED, SPARSE, Effort, Recipe, Schedule
from condflow.estimators.settings import is_auto
from condflow.features.inputs import KINDS

RULE_OF_THUMB = (1.06, 4.0)
LARGE_TABLE = 20_000  # rows, from which networks are wider and batches larger
HUGE_TABLE = 150_000
STEPS_PER_ROOT = 36
STREAMED_ROWS = 10_000_000  # a shorter stream is read several times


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

    @classmethod
    def of(cls, settings: dict[str, Any], n_rows: int, n_dimensions: int) -> Self:
        """`n_dimensions` counts features and targets."""

        def chosen(name: str, automatic: Any) -> Any:
            return automatic if is_auto(settings[name]) else settings[name]

        effort, epochs = EFFORTS[settings["effort"]], chosen("epochs", None)
        early_stopping = bool(chosen("early_stopping", epochs is None))
        size = (n_rows >= LARGE_TABLE) + (n_rows >= HUGE_TABLE)
        # Wider layers move further in one step.
        automatic = [
            replace(r, learning_rate=r.learning_rate / (1, 3, 3)[size])
            for r in (*effort.recipes, SPARSE)
        ]
        recipes = _recipes(automatic, settings, n_rows, n_dimensions)
        automatic_batch = (128, 256, 512)[size]  # on a smaller table, it repeats rows
        return cls(
            effort,
            recipes if early_stopping else recipes[:1],  # nothing could choose among them
            tuple(map(int, chosen("hidden_sizes", [(64, 128, 128)[size]] * effort.depth))),
            chosen("activation", "silu"),
            int(min(chosen("batch_size", automatic_batch), max(n_rows, automatic_batch))),
            epochs,
            early_stopping,
            chosen("n_members", None),
            effort.members[size],
            settings["bayesian"],
        )

    def schedule(self, n_rows: int) -> Schedule:
        """For networks that train on this many rows."""
        if self.epochs is None:
            # The rows seen grow as the root of the rows there are, but make at least three epochs.
            pace = min(1.0, 256 / self.batch_size)
            steps = max(
                1000, STEPS_PER_ROOT * pace * math.sqrt(n_rows), 3 * n_rows / self.batch_size
            )
            n_steps = round(self.effort.work * steps)
        else:
            n_steps = math.ceil(self.epochs * max(n_rows / self.batch_size, 1))
        return Schedule(
            self.batch_size,
            n_steps,
            with_dropout=any(recipe.dropout for recipe in self.recipes) and bool(self.hidden_sizes),
            bayesian=bool(self.bayesian),
            learned_prior=self.bayesian == "learned_prior",
        )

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
    elif stated.get("x_noise"):  # sharp views of the clean columns would undo the noise
        allowed = (*COLUMNS, "scouts", SCREENED)
    distinct: dict[Recipe, Recipe] = {}
    for recipe in automatic:
        if SCREENED in recipe.reads and SCREENED not in allowed:
            continue
        own = replace(
            recipe, reads=tuple(kind for kind in recipe.reads if kind in allowed), **stated
        )
        distinct.setdefault(replace(own, name=""), own)
    return tuple(distinct.values())


def _noise(setting: Any, n_rows: int, n_dimensions: int) -> float:
    if isinstance(setting, Real):
        return float(setting)
    scale, order = RULE_OF_THUMB if isinstance(setting, str) else setting
    return float(scale * n_rows ** (-1 / (order + n_dimensions)))
