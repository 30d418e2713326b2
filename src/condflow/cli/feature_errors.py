"""`--error`: the known errors of features, as numbers or as further columns of the file."""

from typing import Any

from condflow.cli.options import Names
from condflow.io.dataset import find_columns
from condflow.io.prediction_file import FeatureReader
from condflow.io.raw import Batch


class ErrorOptions:
    def __init__(self, texts: Names) -> None:
        self.sources: dict[str, str] = {}
        for part in (part for text in texts or () for part in text.split(",")):
            feature, _, source = (side.strip() for side in part.rpartition("="))
            if not (feature and source):
                raise ValueError(
                    f"--error takes FEATURE=NUMBER or FEATURE=COLUMN, such as u=0.05, not {part!r}."
                )
            self.sources[feature] = source
        self.names = [source for source in self.sources.values() if not _is_number(source)]

    def columns(self, features: FeatureReader) -> list[str]:
        """The file's columns that hold errors."""
        return [find_columns([name], features.reader.source)[0] for name in self.names]

    def read(self, features: FeatureReader, batch: Batch) -> dict[str, Any] | None:
        """`X_error` for the batch's rows."""
        found = dict(zip(self.names, self.columns(features), strict=True))
        cells = features.reader.read(batch, dict.fromkeys(found.values(), "number"), {})
        return {
            feature: cells[found[source]].to_numpy() if source in found else float(source)
            for feature, source in self.sources.items()
        } or None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
