"""Holds BLAS or OpenMP to one thread, safely when fits and queries overlap."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=2)
def _libraries(api: str, n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only after an import."""
    # Lifting a limit resets every library of its controller, so each API has its own.
    return ThreadpoolController().select(user_api=api)


class _SharedLimit:
    """OpenBLAS has one limit for the process: the first to enter sets it, and the last lifts it.

    threadpoolctl lets only the thread that set this limit lift it, so one thread does both.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.holders = threading.Lock(), 0

    @contextmanager
    def on(self, libraries: ThreadpoolController) -> Iterator[None]:
        try:
            with self.lock:
                self.holders += 1
                if self.holders == 1:
                    self._start(libraries)
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    self.released.set()
                    self.keeper.join()

    def _start(self, libraries: ThreadpoolController) -> None:
        limited, released = threading.Event(), threading.Event()

        def keep() -> None:
            try:
                with libraries.limit(limits=1):
                    limited.set()
                    released.wait()
            finally:
                limited.set()

        self.released, self.keeper = released, threading.Thread(target=keep, daemon=True)
        self.keeper.start()
        limited.wait()


_shared = _SharedLimit()
if hasattr(os, "register_at_fork"):  # the holders' threads do not exist in the child
    os.register_at_fork(after_in_child=_shared.reset)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    libraries = _libraries("blas", len(sys.modules))
    # The second limit is for libraries such as MKL, which have one for each calling thread.
    with _shared.on(libraries), libraries.limit(limits=1):
        yield


@contextmanager
def one_openmp_thread() -> Iterator[None]:
    """For scikit-learn's estimators. BLAS is held too, or their own limits on it could overlap."""
    with one_blas_thread(), _libraries("openmp", len(sys.modules)).limit(limits=1):
        yield
