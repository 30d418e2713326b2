"""What a check measures, and how the figures of many are summed up."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    """Unless `ideal` says otherwise, the value is a ratio to the truth."""

    name: str
    value: float
    low: float
    high: float
    ideal: float = 1.0  # 0 for an error, which is then measured against `high`
    limit: float = 2.0  # the factor that it must never be off by

    @property
    def in_range(self) -> bool:
        return self.low <= self.value <= self.high

    @property
    def off_by(self) -> float:
        if not self.ideal:
            return math.inf if math.isnan(self.value) else max(self.value / self.high, 1.0)
        ratio = self.value / self.ideal
        return max(ratio, 1 / ratio) if ratio > 0 else math.inf

    def __str__(self) -> str:
        return f"{self.name}: {self.value:.3g} (right: {self.low:.3g} to {self.high:.3g})"


Check = Callable[[], Iterator[Figure]]
Checks = Mapping[str, Mapping[str, Check]]  # by kind, then by name
Results = Mapping[str, Mapping[str, Sequence[Figure]]]


def table(results: Results) -> str:
    """In Markdown: for each kind and for all, the figures in range and the worst one."""
    kinds = {
        kind: [(name, figure) for name, figures in checks.items() for figure in figures]
        for kind, checks in results.items()
    }
    kinds["all"] = [entry for entries in kinds.values() for entry in entries]
    lines = ["| kind | in range | past the limit | worst factor | where |", "|---" * 5 + "|"]
    for kind, entries in kinds.items():
        name, worst = max(entries, key=lambda entry: math.log(entry[1].off_by, entry[1].limit))
        right = sum(figure.in_range for _, figure in entries)
        past = sum(figure.off_by > figure.limit for _, figure in entries)
        where = f"{name}: {worst.name}" if worst.off_by > 1 else ""
        lines.append(
            f"| {kind} | {right} of {len(entries)} | {past} | {worst.off_by:.2f} | {where} |"
        )
    return "\n".join(lines)
