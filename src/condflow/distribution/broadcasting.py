"""How a distribution's arguments are checked, broadcast against its rows and answered."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from condflow.data.arrays import from_float16, require_real, unmasked
from condflow.distribution.chunks import KEPT, MARGINAL_FLOATS, Chunks
from condflow.distribution.density import Density, Rows
from condflow.numerics.arrays import Floats
from condflow.numerics.parallel import slices

Query = Callable[..., np.ndarray]


def numbers(values: ArrayLike, name: str) -> Floats:
    """As floats, read as `fit` reads a target. A masked entry is NaN."""
    values = unmasked(values)
    with _expecting_numbers(name):
        array = np.asarray(values)
    if array.dtype == np.float16:
        return from_float16(array)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    require_real(array, name)
    with _expecting_numbers(name):
        return np.asarray(values, dtype=float)


@contextmanager
def _expecting_numbers(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from None


def probabilities(values: ArrayLike, name: str, *, below_one: bool = False) -> Floats:
    levels = numbers(values, name)
    if (wrong := (levels < 0) | (levels >= 1 if below_one else levels > 1)).any():
        span = "at least 0 and below 1" if below_one else "between 0 and 1"
        raise ValueError(f"{name} must be {span} (0.9 for 90%), got {levels[wrong].flat[0]:g}.")
    return levels


class ExtrapolationWarning(UserWarning):
    """An answer depends on values that censoring hid in every training row.

    Examples
    --------
    >>> import warnings
    >>> from condflow import ExtrapolationWarning
    >>> with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
    ...     pass  # queries here say nothing
    """


class RowWise:
    """n rows of densities that are built on demand, in chunks.

    `build(rows)` gives the density of a slice or an index array, and `names` names the targets.
    Answers about values outside `uncensored` come with a warning.
    """

    def __init__(
        self,
        build: Callable[[Rows], Density],
        n_rows: int,
        *,
        names: Sequence[str],
        floats_per_row: int,
        uncensored: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self.names, self._uncensored = tuple(names), uncensored
        self._chunks = Chunks(build, n_rows, floats_per_row)

    @classmethod
    def of(cls, density: Density, names: Sequence[str] | None = None) -> Self:
        """Wraps a density that is already built."""
        d = density.n_targets
        names = names or (["y"] if d == 1 else [f"y{j}" for j in range(d)])
        return cls(density.take, len(density), names=names, floats_per_row=4 * density.width)

    def _over(self, chunks: Chunks, names: Sequence[str]) -> Self:
        instance = type(self)(
            chunks.build, 0, names=names, floats_per_row=0, uncensored=self._uncensored
        )
        instance._chunks = chunks
        return instance

    @property
    def n_targets(self) -> int:
        return len(self.names)

    @property
    def _target_axis(self) -> tuple[int, ...]:
        return () if self.n_targets == 1 else (self.n_targets,)

    def __len__(self) -> int:
        return self._chunks.n

    def __getitem__(self, rows: Any) -> Self:
        """The rows chosen by a position, a slice, a mask or an array of positions."""
        if isinstance(rows, int | np.integer):
            if not -len(self) <= rows < len(self):
                raise IndexError(f"Row {rows} is out of range for {len(self):,} rows.")
            chosen = np.array([rows % len(self)])
        elif isinstance(rows, slice):
            chosen = np.arange(*rows.indices(len(self)))
        else:
            chosen = np.arange(len(self))[rows]
        if chosen.ndim != 1:
            raise IndexError("Choose rows by a position, a slice, a mask or a list of positions.")
        return self._over(self._chunks.select(chosen), self.names)

    def _parts(self) -> Iterator[tuple[slice, Self]]:
        """The rows in parts small enough to stay cached, so several queries build each once."""
        size = KEPT // (self._chunks.floats_per_row + MARGINAL_FLOATS * self.n_targets)
        for rows in slices(len(self), size) or [slice(0)]:
            yield rows, self if len(self) <= size else self[rows]

    def __repr__(self) -> str:
        rows = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        return f"<{type(self).__name__} of {', '.join(self.names)} for {rows}>"

    @cached_property
    def _marginals(self) -> Chunks:
        return self._chunks.marginals(self.n_targets)

    def _values(self, y: ArrayLike, name: str = "y") -> Floats:
        """Values of the targets. A data frame that has all of several is matched by name."""
        if self.n_targets > 1 and hasattr(y, "columns"):
            frame = nw.from_native(y, eager_only=True, pass_through=True)
            if isinstance(frame, nw.DataFrame) and set(self.names) <= set(frame.columns):
                columns = (frame.get_column(target).to_numpy() for target in self.names)
                return np.column_stack([numbers(column, name) for column in columns])
        if self.n_targets > 1 and isinstance(y, np.ndarray) and y.dtype == np.float16 and y.ndim:
            # Each target has its own number of decimals.
            return np.stack([numbers(y[..., j], name) for j in range(y.shape[-1])], axis=-1)
        return numbers(y, name)

    def _flagged(self, values: Any) -> Any:
        """These values of the target, after a warning if censoring hid any of them in training."""
        for side, end in zip((-1, 1), self._uncensored, strict=True):
            if np.isfinite(end) and np.any(side * np.asarray(values) > side * end):
                warnings.warn(
                    f"Censoring hid every value of {self.names[0]!r} "
                    f"{'above' if side > 0 else 'below'} {end:.6g}, so this answer rests on "
                    "extrapolating the tail.",
                    ExtrapolationWarning,
                    stacklevel=3,
                )
        return values

    def _broadcast(
        self, args: Sequence[Floats], axis: tuple[int, ...]
    ) -> tuple[list[Floats], tuple[int, ...]]:
        """Each argument as (G, n or 1, *axis), and the shape of the answer before `axis`."""
        n, shapes = len(self), [arg.shape for arg in args]
        try:
            shape = np.broadcast_shapes((n, *axis), *shapes)
        except ValueError:
            rows = f"{n} rows, then the {axis[0]} targets" if axis else f"{n} rows"
            hint = "values[:, None, None]" if axis else "values[:, None]"
            raise ValueError(
                f"An argument of shape {' and '.join(map(str, shapes))} does not broadcast: its "
                f"shape must end with the {rows}. To put several values to every row, pass {hint}."
            ) from None
        shape = shape[: len(shape) - len(axis)]
        flat = []
        for arg in args:
            by_row = arg.ndim > len(axis) and arg.shape[-1 - len(axis)] == n
            full = (*shape[:-1], shape[-1] if by_row or n == 1 else 1, *axis)
            flat.append(np.broadcast_to(arg, full).reshape(-1, max(n, 1) if by_row else 1, *axis))
        return flat, shape

    def _per_target(self, query: Query, *args: Floats, values: int = 1) -> Floats:
        """Runs the query on each target's marginal. `values` is evaluations per answer."""
        flat, shape = self._broadcast(args, self._target_axis)
        query = _skipping_nan(query)
        if self.n_targets == 1:
            return self._chunks.gather(query, *flat, values=values).reshape(shape)

        def by_target(marginals: Any, *block_args: Floats) -> Floats:
            answers = (
                query(m, *(arg[..., j] for arg in block_args)) for j, m in enumerate(marginals.each)
            )
            return np.stack(list(answers), axis=-1)

        answers = self._marginals.gather(by_target, *flat, values=values, shape=self._target_axis)
        return answers.reshape(*shape, self.n_targets)

    def _jointly(self, query: Query, *args: Floats) -> Floats:
        """Runs the query on the joint density of all targets."""
        for arg in args:
            if self._target_axis and arg.shape[-1:] != self._target_axis:
                raise ValueError(
                    f"The last axis of y must hold the {self.n_targets} targets "
                    f"({', '.join(self.names)}), but y has shape {arg.shape}."
                )
        flat, shape = self._broadcast(args, self._target_axis)
        return self._chunks.gather(_skipping_nan(query), *flat, values=1).reshape(shape)

    def _per_row(self, values: Floats, name: str) -> Floats:
        if values.shape not in ((), (1,), (len(self),)):
            raise ValueError(
                f"{name} must be one number, or one for each of the {len(self)} rows, "
                f"but has shape {values.shape}."
            )
        if np.isnan(values).any():
            raise ValueError(f"{name} must not be NaN.")
        return np.broadcast_to(values, len(self))


def _skipping_nan(query: Query) -> Query:
    """NaN in gives NaN out, and never reaches a density."""

    def ask(density: Any, *args: Floats) -> Floats:
        gaps = [np.isnan(arg) for arg in args]
        if not any(gap.any() for gap in gaps):
            return query(density, *args)
        answer = query(density, *(np.where(g, 0.5, a) for g, a in zip(gaps, args, strict=True)))
        for gap in gaps:
            answer = np.where(gap.any(axis=2) if gap.ndim == 3 else gap, np.nan, answer)
        return answer

    return ask
