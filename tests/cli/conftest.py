import io
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from condflow.cli.app import app


def invoke(command, input=None):
    """A traceback fails the test, since exceptions are not caught."""
    return CliRunner().invoke(app, shlex.split(command), input=input, catch_exceptions=False)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and expects it to succeed."""
    monkeypatch.chdir(tmp_path)

    def run(command, input=None):
        result = invoke(command, input)
        assert result.exit_code == 0, result.stderr
        return result

    return run


@pytest.fixture
def results(run):
    return lambda command: pd.read_csv(io.StringIO(run(command).stdout))


@pytest.fixture
def refused(run):
    """Runs a command that must end with one line of error, and gives that line."""

    def refused(command, input=None):
        result = invoke(command, input)
        *notes, error = result.stderr.splitlines()
        assert result.exit_code == 1
        assert error.startswith("Error: ")
        assert all(note.endswith(".") for note in notes)
        return error

    return refused


@pytest.fixture(scope="session")
def staff():
    rng, n = np.random.default_rng(0), 120
    frame = pd.DataFrame(
        {
            "id": rng.permutation(n) + 1001,
            "city": rng.choice(["Zürich", "São Paulo", "Oslo, N"], n),
            "hired": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "hours": rng.normal(38, 4, n).round(1),
            "bonus": rng.integers(-5_000, 25_000, n),
            "remote": rng.random(n) < 0.4,
        }
    )
    wage = 50 * frame["hours"] + 900 * (frame["city"] == "Zürich") + rng.normal(0, 100, n)
    frame.loc[5, "hours"] = np.nan
    return frame.assign(wage=wage.round(2))


@pytest.fixture(scope="session")
def fitted(staff, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    staff.to_csv(folder / "staff.csv", index=False)
    result = invoke(f"fit '{folder}/staff.csv' -t wage --estimator nkde -o '{folder}/m.condflow'")
    assert result.exit_code == 0, result.stderr
    return folder, result


@pytest.fixture
def model(fitted, run, tmp_path):
    """Puts staff.csv and m.condflow, which was fitted on it, into the folder."""
    for path in fitted[0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    return tmp_path / "m.condflow"
