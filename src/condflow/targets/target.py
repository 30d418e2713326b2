"""The kind of a target, as stated or guessed, and the latent space that follows from it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from condflow.data.examples import Examples
from condflow.data.observations import Observations, read_observations
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import stored
from condflow.targets import inference as guess
from condflow.targets.axis import Axis, Grid
from condflow.targets.axis_layout import lay_out, linear_warp
from condflow.targets.outliers import Outliers, set_outliers_apart
from condflow.targets.tallies import Tally, uncensored_range
from condflow.targets.warp_selection import Regression, best_warp, helps_regression, with_bound
from condflow.targets.warps import Warp

Auto: TypeAlias = Literal["auto"]
FAR = 4.0  # on the standard scale


@stored("Target")
@dataclass(frozen=True, repr=False)
class Target:
    """Which values a target can take. "auto" is guessed from the data; None means there is none.

    Parameters
    ----------
    lower, upper : hard bounds. Nothing lies beyond them. One holds a mass if rows lie on it, or
        if `masses` lists it.
    step : the spacing of the grid that all values lie on: 1 for counts.
    masses : single values that have a probability of their own, such as a cap.
    origin : any one value of the grid.
    warp : whether skew and heavy tails are evened out by a smooth, log-like map before fitting.
    """

    lower: float | Auto | None = "auto"
    upper: float | Auto | None = "auto"
    step: float | Auto | None = "auto"
    masses: Sequence[float] | Auto | None = "auto"
    origin: float | Auto | None = "auto"
    warp: bool | Auto | None = "auto"

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not is_auto(value):
                object.__setattr__(self, field.name, _checked(field.name, value))
        if isinstance(self.step, float) and self.step <= 0:
            raise ValueError(f"Target's step must be positive, not {self.step}.")
        low, high = self._bounds
        if low >= high:
            raise ValueError(f"Target's lower bound {low} must be below its upper bound {high}.")
        if isinstance(self.masses, tuple) and not low <= self.masses[0] <= self.masses[-1] <= high:
            raise ValueError(f"Target's masses {self.masses} must lie within its bounds.")

    @staticmethod
    def settle(y: Any, target: Any = "auto", *, y_upper: Any = None) -> Any:
        """The kind that a model would find in y: a `Target`, or a tuple for several.

        Pass it as `target=` to give every fold of a search the same kind. Only `warp` is left to
        each fit, since it depends on the features and does not change what a score means.
        """
        targets = TargetSpace.kinds(target, read_observations(y, y_upper=y_upper))
        return targets[0] if len(targets) == 1 else targets

    @property
    def is_continuous(self) -> bool:
        """Whether no value has a probability of its own, so that scores are plain densities."""
        return self.step is None and self.masses is None

    @property
    def _bounds(self) -> tuple[float, float]:
        return (
            self.lower if isinstance(self.lower, float) else -np.inf,
            self.upper if isinstance(self.upper, float) else np.inf,
        )

    def __repr__(self) -> str:
        stated = (f"{name}={value!r}" for name, value in vars(self).items() if not is_auto(value))
        return f"Target({', '.join(stated)})"

    def __str__(self) -> str:
        if any(is_auto(value) for name, value in vars(self).items() if name != "warp"):
            return repr(self)
        parts = ["continuous"]
        if self.step is not None:
            whole = self.step == 1 and not self.origin
            start = f" from {self.origin:.12g}" if self.origin else ""
            parts = ["whole numbers" if whole else f"steps of {self.step:.12g}{start}"]
        if self.lower is not None:
            parts.append(f"never below {self.lower:.12g}")
        if self.upper is not None:
            parts.append(f"never above {self.upper:.12g}")
        if self.masses:
            values = ", ".join(f"{mass:.12g}" for mass in self.masses)
            parts.append(f"{'masses' if len(self.masses) > 1 else 'a mass'} at {values}")
        if self.warp is True:
            parts.append("fitted on a log-like scale")
        return "; ".join(parts)


@stored("TargetSpace")
@dataclass(frozen=True)
class TargetSpace:
    """Carries targets to the latent standard scale, and latent densities back."""

    targets: tuple[Target, ...]
    axes: tuple[Axis, ...]

    @classmethod
    def fit(
        cls,
        setting: Any,
        observations: Observations,
        outliers: Outliers | None = None,
        regression: Regression | None = None,
    ) -> Self:
        """`setting` is "auto", "continuous" or a `Target`; or a list or dict of these."""
        if len(observations.names) > 1:
            _refuse_censoring(observations.y, observations.y_upper)
        stated = targets_of(setting, observations.names)
        columns = (
            replace(
                observations,
                y=observations.y[:, [j]],
                y_upper=observations.y_upper[:, [j]],
                names=(name,),
            )
            for j, name in enumerate(observations.names)
        )
        remote = outliers.values if outliers else np.empty(0)
        fit_column = partial(_fit_column, remote=remote, regression=regression)
        targets, axes = zip(*map(fit_column, stated, columns), strict=True)
        return cls(targets, (replace(axes[0], outliers=outliers), *axes[1:]))

    @classmethod
    def kinds(cls, setting: Any, observations: Observations) -> tuple[Target, ...]:
        """The settled targets, with the warp as it was stated."""
        stated = targets_of(setting, observations.names)
        settled = cls.fit(setting, *set_outliers_apart(observations, warn=False))
        return tuple(replace(b, warp=a.warp) for a, b in zip(stated, settled.targets, strict=True))

    def encode(self, y: Floats, y_upper: Floats) -> tuple[Floats, Floats]:
        """The latent interval of each observation. With several targets, its ends are finite.

        A value that the kind rules out counts as the nearest one that it allows.
        """
        joint = len(self.axes) > 1
        if joint:
            _refuse_censoring(y, y_upper)
        lower, upper = np.empty_like(y), np.empty_like(y)
        for j, axis in enumerate(self.axes):
            low, high = y[:, j].clip(*axis.support), y_upper[:, j].clip(*axis.support)
            if axis.grid is not None:
                between = axis.below(low) >= axis.above(high)
                low, high = np.where(between, axis.grid.nearest(low), [low, high])
            lower[:, j], upper[:, j] = (
                axis.finite_cell(low) if joint else (axis.below(low), axis.above(high))
            )
        # A value on a bound that holds no mass has no latent point, so it gets a far one.
        far = (lower == upper) & np.isinf(lower)
        lower[far] = upper[far] = np.copysign(FAR, lower[far])
        return lower, upper

    def rules_out(self, y: Floats) -> np.ndarray:
        """Whether each row has a value that cannot occur under its kind."""
        out = np.zeros(len(y), dtype=bool)
        for values, axis in zip(y.T, self.axes, strict=True):
            out |= (values != values.clip(*axis.support)) | np.isin(values, axis.bounds)
            if axis.grid is not None:
                out |= ~axis.grid.holds(values)
        return out

    def examples(
        self, columns: Floats, observations: Observations, groups: np.ndarray | None = None
    ) -> Examples:
        """The rows that have any weight, with their targets on the latent axes."""
        kept = observations.weights > 0
        rows = slice(None) if kept.all() else kept
        lower, upper = self.encode(observations.y[rows], observations.y_upper[rows])
        weights = observations.weights[rows] / observations.weights[rows].mean()
        groups = None if groups is None else groups[rows]
        return Examples(columns[rows], lower, upper, weights, groups, kept)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _checked(name: str, value: Any) -> Any:
    """A stated field in its one canonical form."""
    if name == "warp":
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"Target's warp must be True, False or 'auto', not {value!r}.")
        return bool(value)
    if name == "masses":
        return tuple(sorted({_checked("mass", mass) for mass in np.ravel(value).tolist()})) or None
    if isinstance(value, Real) and (name, value) in (("lower", -np.inf), ("upper", np.inf)):
        return None
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f"Target's {name} must be a finite number, None or 'auto', not {value!r}.")
    return float(value)


def targets_of(setting: Any, names: tuple[str, ...]) -> list[Target]:
    if isinstance(setting, Mapping):
        if unknown := [name for name in setting if name not in names]:
            raise ValueError(f"target names {unknown}, but the targets are {list(names)}.")
        setting = [setting.get(name, "auto") for name in names]
    elif not isinstance(setting, list | tuple):
        setting = [setting] * len(names)
    if len(setting) != len(names):
        raise ValueError(f"target has {len(setting)} entries, for the targets {list(names)}.")
    named = {"auto": Target(), "continuous": Target(None, None, None, None)}
    targets: list[Any] = [
        named.get(entry, entry) if isinstance(entry, str) else entry for entry in setting
    ]
    for target in targets:
        if not isinstance(target, Target):
            raise ValueError(f"target must be 'auto', 'continuous' or a Target, not {target!r}.")
    return targets


def _refuse_censoring(y: Floats, y_upper: Floats) -> None:
    if (censored := (y != y_upper).any(axis=1)).any():
        raise ValueError(
            f"Censoring needs a single target, but y_upper differs from y in row "
            f"{censored.argmax()}. Fit a model for each censored target."
        )


def _fit_column(
    stated: Target, column: Observations, remote: Floats, regression: Regression | None
) -> tuple[Target, Axis]:
    """Settle the kind of one target, and lay out its axis. `remote` are its outliers' values."""
    checked = (column.weights > 0)[:, None] | np.isin(column.y, remote)
    low, high = stated._bounds
    column.refuse(checked & (column.y_upper < low), f"is below its lower bound {low}")
    column.refuse(checked & (column.y > high), f"is above its upper bound {high}")
    rows, exact = Tally.of_all_rows(column, (low, high)), Tally.of_exact_rows(column)
    if len(rows.values) == 1:
        warnings.warn(
            f"Target {column.names[0]!r} is constant: it is always {rows.values[0]:.12g}.",
            stacklevel=2,
        )

    if grid := _settle_grid(stated, exact, remote):
        off_grid = checked & (column.y == column.y_upper) & ~grid.holds(column.y)
        column.refuse(off_grid, f"is off its grid of step {grid.step:.12g}")
        rows, exact = rows.on(grid), exact.on(grid)
        low = float(grid.value(np.ceil(grid.position(np.asarray(low)))))
        high = float(grid.value(np.floor(grid.position(np.asarray(high)))))
    masses = _settle_masses(stated, rows, exact, grid)
    never_negative = len(rows.values) > 1 and min([rows.values[0], *masses, *remote]) >= 0
    if is_auto(stated.lower) and never_negative and guess.has_mass_at_zero(*exact):
        low = 0.0
    # A bound holds a mass if a row lies on it. On a grid it always does, so it is not listed.
    ends = np.array([low, high])
    held = np.isfinite(ends) if grid else np.isin(ends, [*exact.values, *remote])
    atoms = np.union1d(masses, ends[held])
    masses = np.setdiff1d(atoms, ends) if grid else atoms

    # A censored row that reaches a bound without a mass is placed at its other end alone.
    placed = np.isin(rows.values, atoms) | ((low < rows.values) & (rows.values < high))
    if not placed.any():
        raise ValueError(
            f"Target {column.names[0]!r} has no value within its bounds to learn from."
        )
    rows = Tally(rows.values[placed], rows.weights[placed])
    log_like = _settle_warp(stated, column, rows, atoms, grid, regression)
    warp = log_like or linear_warp(*rows)
    for side, end, given in ((-1, low, stated.lower), (1, high, stated.upper)):
        outermost = rows.values[0 if side < 0 else -1]
        # A soft bound rules nothing out, so it is part of the warp too: it takes both to refuse it.
        may_guess = is_auto(given) or stated.warp
        if np.isfinite(end):
            if end not in atoms:
                warp = with_bound(warp, end, side, True, *rows, atoms)
        elif may_guess and not grid and outermost not in atoms:
            at = guess.guess_bound(*rows, side)
            if at is not None and (side * np.append(atoms, remote) < side * at).all():
                warp = with_bound(warp, at, side, False, *rows, atoms)

    step, origin = (grid.step, grid.origin) if grid else (None, None)
    settled = Target(low, high, step, masses.tolist(), origin, warp=log_like is not None)
    axis = lay_out(*rows, warp, grid, atoms, (low, high))
    return settled, replace(axis, uncensored=uncensored_range(column, exact))


def _settle_grid(stated: Target, exact: Tally, remote: Floats) -> Grid | None:
    if isinstance(stated.step, float):
        mode = exact.values[exact.weights.argmax()] if len(exact.values) else 0.0
        through = mode if is_auto(stated.origin) else stated.origin or 0.0
        return Grid(stated.step, guess.origin_of(float(through), stated.step))
    if stated.step is None:
        return None
    grid = guess.guess_grid(*exact)
    # A guess must not rule out a stated mass, or an outlier.
    fixed = stated.masses if isinstance(stated.masses, tuple) else ()
    return grid if grid is not None and grid.holds(np.append(fixed, remote)).all() else None


def _settle_masses(stated: Target, rows: Tally, exact: Tally, grid: Grid | None) -> Floats:
    masses = np.array(stated.masses if isinstance(stated.masses, tuple) else [])
    if is_auto(stated.masses):
        masses = rows.values if len(rows.values) == 1 else guess.guess_masses(*exact, grid)
    if grid is None:
        return masses
    if not grid.holds(masses).all():
        raise ValueError(f"The masses {stated.masses} are off the grid of step {grid.step}.")
    return grid.nearest(masses)


def _settle_warp(
    stated: Target,
    column: Observations,
    rows: Tally,
    atoms: Floats,
    grid: Grid | None,
    regression: Regression | None,
) -> Warp | None:
    """The log-like scale, if there is to be one."""
    if not stated.warp:
        return None
    warp, pays = best_warp(*rows, atoms, grid)
    if warp is None or stated.warp is True:
        return warp
    uncensored = (column.y == column.y_upper)[column.weights > 0].all()
    if pays and regression and uncensored and not len(atoms):
        pays = helps_regression(warp, column.y[:, 0], regression)
    return warp if pays else None
