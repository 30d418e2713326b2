"""Compiled training programs, kept for the process and on disk."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_dir

from condflow.nn.mlp import MLP
from condflow.training import optimizer

_one_at_a_time = threading.Lock()


@cache
def _first_process() -> int:
    return os.getpid()


def on_accelerator() -> bool:
    if _first_process() != os.getpid():  # or it would wait for ever
        raise RuntimeError(
            "JAX's threads do not survive a fork, and this process was forked from one that had "
            'trained a network. Start workers with multiprocessing.get_context("spawn"), or joblib.'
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
    with _disk_cache():
        return jax.jit(run).lower(*arguments).compile()


@contextmanager
def _disk_cache() -> Iterator[None]:
    """Point JAX's persistent cache at our folder for one compilation, unless the user has one."""
    folder = os.environ.get("CONDFLOW_CACHE_DIR", user_cache_dir("condflow"))
    if jax.config.values["jax_compilation_cache_dir"] or not folder or not _writable(folder):
        yield
        return
    ours = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0.0}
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
