"""Array work spread over the cores. NumPy releases the interpreter lock, so threads will do."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK = 2**15  # floats in each array of a block of work, so that it stays in the processor's cache

_cores_in_use = threading.Lock()


def slices(length: int, size: int) -> list[slice]:
    """Even parts of at most this size, but of at least 1."""
    count = -(-length // max(size, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()  # finding the libraries takes milliseconds


def _n_threads() -> int:
    """Follows OMP_NUM_THREADS, which joblib and Dask set for their workers."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else cpu_count()


def spread(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item. While another call has the cores, this one stays in its thread."""
    n_threads = _n_threads() if len(items) > 1 and not _cores_in_use.locked() else 1
    if n_threads < 2 or not _cores_in_use.acquire(blocking=False):
        return [work(item) for item in items]
    try:
        with _controller().limit(limits=1, user_api="blas"), ThreadPoolExecutor(n_threads) as pool:
            return list(pool.map(work, items))
    finally:
        _cores_in_use.release()
