"""Results go to standard output and messages to standard error. Control codes are escaped."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())


def show_json(result: Any) -> None:
    """Infinity and NaN, which JSON lacks, become null."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2))
