import re
from importlib import import_module
from pathlib import Path

import pytest

import condflow

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
NAMED = set(re.findall(r"`(\w+)", PAGE))


@pytest.mark.parametrize(
    "module", ["", ".evaluation", ".flows", ".plots", ".report", ".simulators"]
)
def test_every_public_name_is_in_the_reference(module):
    assert set(import_module(f"condflow{module}").__all__) <= NAMED


@pytest.mark.parametrize("name", [name for name in condflow.__all__ if name.endswith("Network")])
def test_every_setting_of_the_networks_is_in_the_reference(name):
    assert set(getattr(condflow, name)().get_params()) <= NAMED
