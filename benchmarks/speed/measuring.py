"""Clocks, memory gauges and new processes. It imports little, as those processes must start bare.

Memory and the processor's name come from Linux's /proc.
"""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
Figures: TypeAlias = dict[str, float]
Cases: TypeAlias = Iterator[tuple[str, Figures]]  # what a part yields as it goes


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best_time(work: Callable[[], Any], repeat_for: float = 1.0) -> float:
    """The shortest of as many runs as fill this many seconds."""
    runs = [timed(work)[0]]
    while sum(runs) < repeat_for:
        runs.append(timed(work)[0])
    return min(runs)


def _proc(file: str, field: str) -> str:
    found = re.search(rf"^{field}\s*:\s*(.*)$", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def _megabytes(file: str, field: str) -> float:
    return int(_proc(file, field).split()[0]) * 1024 / 1e6


@contextmanager
def usage() -> Iterator[Figures]:
    """Afterwards it holds the seconds, the process's peak memory, and how much of that is new."""
    figures: Figures = {}
    Path("/proc/self/clear_refs").write_text("5")  # resets the process's high-water mark
    before, start = _megabytes("self/status", "VmRSS"), time.perf_counter()
    yield figures
    seconds, peak = time.perf_counter() - start, _megabytes("self/status", "VmHWM")
    figures.update({"seconds": seconds, "peak MB": peak, "added MB": peak - before})


def _use_cache(folder: str | None) -> None:
    if folder:
        os.environ["CONDFLOW_CACHE_DIR"] = folder


def in_new_process(work: Callable[..., Result], *args: Any, cache: str | None = None) -> Result:
    """`cache` is a folder to take the place of the user's cache of compiled programs."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _use_cache, (cache,)) as pool:
        return pool.submit(work, *args).result()


def hardware() -> str:
    from joblib import cpu_count
    from threadpoolctl import threadpool_info

    memory = _megabytes("meminfo", "MemTotal") / 1000
    machine = f"{cpu_count()} cores of {_proc('cpuinfo', 'model name')}, {memory:.0f} GB"
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    return (
        f"{machine}, with OpenBLAS's {' and '.join(sorted(kernels))} kernels"
        if kernels
        else machine
    )


def scaled(count: int, scale: float, least: int = 200) -> int:
    """A smoke test's share of so many rows or passes."""
    return max(round(count * scale), min(least, count))
