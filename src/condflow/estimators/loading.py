"""Opens a model file."""

from os import PathLike
from typing import Any

# Importing the estimators registers every class that a file may hold.
from condflow.ensemble import ensemble  # noqa: F401
from condflow.estimators import baselines, conformal, kernels, networks  # noqa: F401
from condflow.features import dependence  # noqa: F401
from condflow.persistence import model_file


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run."""
    return model_file.read(path)
