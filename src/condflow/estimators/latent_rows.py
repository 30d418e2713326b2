"""From the rows that a user passes to `fit`, to examples on the target's latent axis."""

from functools import partial
from typing import Any, NamedTuple

from condflow.data.examples import Examples
from condflow.data.frequencies import unaggregated
from condflow.data.observations import Observations, read_groups
from condflow.data.schema import Schema
from condflow.ensemble.truncation import Pilot
from condflow.features.base_learners import linear_errors
from condflow.numerics.arrays import Floats
from condflow.numerics.thread_limits import one_blas_thread
from condflow.targets.outliers import set_outliers_apart
from condflow.targets.target import TargetSpace


class Observed(NamedTuple):
    columns: Floats
    observations: Observations


def is_truncated(*parts: Observed | None) -> bool:
    return any(part and part.observations.limits is not None for part in parts)


def on_latent_axes(
    target: Any, schema: Schema, rows: Observed, groups: Any, held: Observed | None, copy: bool
) -> tuple[TargetSpace, Examples, Examples | None]:
    """The axes, the training rows and any validation rows. `copy` unaggregates a table."""
    columns, (observations, outliers) = rows.columns, set_outliers_apart(rows.observations)
    if copy:
        columns, observations = unaggregated(columns, observations)
    if held:
        held = Observed(held.columns, set_outliers_apart(held.observations, warn=False)[0])
    if is_truncated(rows, held):
        with one_blas_thread():
            pilot = Pilot.fit(target, schema, columns, observations)
        space = pilot.target_space(columns, observations, outliers)
        examples = partial(pilot.examples, space)
    else:
        regression = partial(linear_errors, schema, columns, observations.weights)
        space = TargetSpace.fit(target, observations, outliers, regression)
        examples = partial(space.examples)
    train = examples(columns, observations, read_groups(groups, len(columns)))
    return space, train, examples(*held) if held else None
