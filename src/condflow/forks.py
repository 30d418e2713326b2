"""Whether this process was forked. Polars and JAX then wait for ever on threads that are gone."""

import os
import sys
from pathlib import Path

is_forked = False
inherited_jax = False  # whether JAX had started its threads before the fork


def _note_fork() -> None:
    global is_forked, inherited_jax
    # JAX has no public way to ask this that would not start it.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    is_forked, inherited_jax = True, bool(backends)


def _note_earlier_fork() -> None:
    """A worker may import condflow only after it was forked, and may have started JAX itself."""
    global inherited_jax
    workers = sys.modules.get("multiprocessing")
    if workers and workers.parent_process() and workers.get_start_method(True) == "fork":
        _note_fork()
        threads = Path("/proc/self/task").glob("*/comm")
        inherited_jax = inherited_jax and not any("XLA" in name.read_text() for name in threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
    _note_earlier_fork()
