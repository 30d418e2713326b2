"""Numbers and shares as short text."""

import numpy as np


def percent(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:g}%"


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, but never fewer than the whole part has."""
    if 1e-4 <= abs(value) < 1e15:
        decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))
        text = f"{value:{',' if abs(value) >= 1e4 else ''}.{decimals}f}"
        return text.rstrip("0").rstrip(".") if decimals else text
    return f"{value + 0.0:.{digits}g}"
