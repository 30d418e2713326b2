import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def table():
    """Reads a real table by name, as (features, target or targets)."""
    if not DATA.is_dir():
        pytest.skip("the real tables in ../shared/data are absent")
    manifest = json.loads((DATA / "manifest.json").read_text())

    def read(name):
        entry = manifest[name]
        frame = pd.read_csv(DATA / entry["file"])
        return frame[entry["features"]], frame[entry["targets"]].squeeze(axis=1)

    return read
