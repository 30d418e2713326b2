"""Checks a column of exposures."""

from typing import Any

import numpy as np

from condflow.data.observations import RowError
from condflow.numerics.arrays import Floats


def check_exposures(name: str, values: Floats, needed: Any = False, numbers: Any = None) -> None:
    """Every row needs one. It may be zero, except in the `needed` rows. `numbers` name the rows."""
    if (bad := ~(values >= 0) | (needed & (values == 0))).any():
        row = bad.argmax()
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        hint = " A Pipeline must not scale it." if values[row] < 0 and numbers is None else ""
        raise RowError(
            f"The exposure {name!r} must be positive, but in row ",
            row if numbers is None else numbers[row],
            f" it is {found}.{hint}",
        )
