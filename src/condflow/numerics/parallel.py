"""Array work spread over the cores. NumPy releases the interpreter lock, so threads will do."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, Generic, TypeVar, cast

import numpy as np

from condflow.numerics.thread_limits import one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK = 2**15  # floats in each array of a block of work, so that it stays in the processor's cache
MAX_THREADS = 16  # more would only queue for the interpreter lock, each with its own memory

_cores_in_use = threading.Lock()


class cached(Generic[Result]):
    """`functools.cached_property` without its lock, for which all threads queue in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return cast(Result, self)
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))


def slices(length: int, size: int, multiple: int = 1) -> list[slice]:
    """Even parts of at most this size, but of at least 1. Their number divides by `multiple`."""
    count = min(multiple * -(-length // (multiple * max(size, 1))), length)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def shares(length: int, least: int, most: int) -> list[slice]:
    """`slices` of at most `most` that keep all threads busy, if that leaves each about `least`."""
    worthwhile = length // max(least, 1)
    return slices(length, most, min(worthwhile, _n_threads()) if worthwhile > 1 else 1)


@cache
def keep_freed_memory() -> None:
    """Free one large, untouched block, after which glibc keeps twice that much for reuse.

    Otherwise it hands each chunk's memory back, and page faults take a fifth of a query's time.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


@cache
def _n_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def _n_threads() -> int:
    """Follows OMP_NUM_THREADS, which joblib and Dask set for their workers."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else min(_n_cores(), MAX_THREADS)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads costs a millisecond. A forked process needs its own."""
    return ThreadPoolExecutor(MAX_THREADS - 1, "condflow")


def spread(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item. While another call has the cores, this one stays in its thread."""
    n_threads = min(_n_threads(), len(items)) if len(items) > 1 else 1
    if n_threads < 2 or not _cores_in_use.acquire(blocking=False):
        return [work(item) for item in items]
    # Each thread takes the next index, until it gets a None.
    waiting, results = deque([*range(len(items)), *[None] * n_threads]), {}

    def take_turns() -> None:
        try:
            for index in iter(waiting.popleft, None):
                results[index] = work(items[index])
        except BaseException:
            waiting.extendleft([None] * n_threads)  # the others stop too
            raise

    try:
        with one_blas_thread():
            helping = [_helpers(os.getpid()).submit(take_turns) for _ in range(n_threads - 1)]
            try:
                take_turns()
            finally:
                wait(helping)
            for helper in helping:
                helper.result()
    finally:
        _cores_in_use.release()
    return [results[index] for index in range(len(items))]
