"""Compiled training programs, kept for the process and on disk."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_dir

from condflow import forks
from condflow.nn.mlp import MLP
from condflow.training import optimizer

_one_at_a_time = threading.Lock()

# By default each process takes 75% of a GPU's memory, which leaves none for a search's other
# workers. JAX reads this when it first uses a device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def on_accelerator() -> bool:
    if forks.inherited_jax:  # or it would wait for ever
        raise RuntimeError(
            "JAX's threads do not survive a fork, and this process was forked from one that had "
            'used JAX. Start workers with multiprocessing.get_context("spawn"), or joblib.'
        )
    return jax.default_backend() != "cpu"


def program(network: MLP, arguments: tuple[Any, ...], stacked: bool) -> Callable[..., Any]:
    """`optimizer.run` for arguments of these shapes; if `stacked`, for several networks at once."""
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    with _one_at_a_time:
        return _compile(network, structure, shapes, stacked, jax.config.values["jax_enable_x64"])


@lru_cache(maxsize=32)
def _compile(
    network: MLP, structure: Any, shapes: tuple[Any, ...], stacked: bool, x64: bool
) -> Callable[..., Any]:
    run: Callable[..., Any] = partial(optimizer.run, network)
    if stacked:
        run = jax.vmap(run, in_axes=(0, 0, 0, 0, None))
    arguments = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)

    def condflow_training(*arguments: Any) -> Any:  # JAX names the cache's entries after it
        return run(*arguments)

    # A GPU would multiply in TF32, with three digits. A CPU always uses all of float32.
    with jax.default_matmul_precision("highest" if on_accelerator() else None):
        lowered = jax.jit(condflow_training).lower(*arguments)

    folder = os.environ.get("CONDFLOW_CACHE_DIR", user_cache_dir("condflow"))
    if jax.config.values["jax_compilation_cache_dir"] or not folder or not _writable(folder):
        return lowered.compile()
    with suppress(Exception), _disk_cache(folder, strict=True):
        return lowered.compile()
    # JAX never overwrites a damaged entry, and does not say which it is. An error that was not
    # the cache's is raised again below.
    for entry in Path(folder).glob(f"jit_{condflow_training.__name__}-*"):
        with suppress(OSError):
            entry.unlink()
    with _disk_cache(folder, strict=False):
        return lowered.compile()


@contextmanager
def _disk_cache(folder: str, strict: bool) -> Iterator[None]:
    """Point JAX's persistent cache at our folder. If `strict`, its errors are raised."""
    ours = {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0.0,
        "jax_raise_persistent_cache_errors": strict,
    }
    theirs = {name: jax.config.values[name] for name in ours}
    _configure(ours)
    try:
        yield
    finally:
        _configure(theirs)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def _writable(folder: str) -> bool:
    try:
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
