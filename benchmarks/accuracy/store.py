"""Results as JSON lines, one file a method, safe for several processes at once."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Record = dict[str, Any]


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


class Job(NamedTuple):
    group: str
    table: str
    split: int
    method: str

    @classmethod
    def of(cls, record: Record) -> "Job":
        return cls(*(record[field] for field in cls._fields))


@dataclass(frozen=True)
class Store:
    """`folder` is committed. Its `.row_cache` is not: it holds each row's CRPS, and the locks."""

    folder: Path = Path(__file__).parents[1] / "results"

    def records(self, method: str = "*") -> dict[Job, Record]:
        files = sorted(self.folder.glob(f"{method}.jsonl"))
        lines = [line for file in files for line in file.read_text().splitlines()]
        return {Job.of(record): record for record in map(json.loads, lines)}

    def put(self, job: Job, values: Record, row_crps: np.ndarray | None = None) -> None:
        """Add a result, or replace the job's earlier one."""
        if row_crps is not None:
            np.save(self._cached(job, "npy"), row_crps)
        record = job._asdict() | {k: v for k, v in values.items() if k not in Job._fields}
        with self._lock(self._cached([job.method], "lock"), wait=True):
            self._write(job.method, self.records(job.method) | {job: record})

    def drop(self, method: str, group: str, tables: list[str]) -> None:
        with self._lock(self._cached([method], "lock"), wait=True):
            records = self.records(method).items()
            kept = {j: r for j, r in records if j.group != group or j.table not in tables}
            self._write(method, kept)

    def row_crps(self, jobs: list[Job]) -> np.ndarray | None:
        """The jobs' rows end to end, or None if any of them ran in another checkout."""
        files = [self._cached(job, "npy") for job in jobs]
        if not all(file.exists() for file in files):
            return None
        return np.concatenate([np.load(file) for file in files])

    @contextmanager
    def claim(self, job: Job) -> Iterator[bool]:
        """Whether the job is ours to do: neither finished nor running in another process."""
        with self._lock(self._cached(job, "lock"), wait=False) as locked:
            yield locked and job not in self.records(job.method)

    def _write(self, method: str, records: dict[Job, Record]) -> None:
        draft = self._cached([method], "draft")
        draft.write_text("".join(json.dumps(records[job]) + "\n" for job in sorted(records)))
        draft.replace(self.folder / f"{method}.jsonl")

    def _cached(self, parts: Job | list[str], suffix: str) -> Path:
        cache = self.folder / ".row_cache"
        cache.mkdir(parents=True, exist_ok=True)
        return cache / f"{'+'.join(map(str, parts))}.{suffix}"

    @contextmanager
    def _lock(self, path: Path, *, wait: bool) -> Iterator[bool]:
        with path.open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
