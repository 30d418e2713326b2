import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold, TimeSeriesSplit

from condflow import ConditionalKDE, NormalizingFlowNetwork, load
from condflow.flows import Spline, register_flow
from condflow.persistence import migrations, model_file, registry

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.fixture
def path(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    ConditionalKDE("normal_reference").fit(X, X[:, 0]).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, document=None, **header):
    with safe_open(path, "numpy") as file:
        arrays, old = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    if document:
        arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    save_file(arrays, path, old | {"sha256": model_file._digest(arrays)} | header)


@given(value=PLAIN)
def test_plain_values_round_trip(value, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "plain"
    model_file.write(value, path)
    assert repr(model_file.read(path)) == repr(value)


def test_arrays_keep_their_shape_and_type(tmp_path):
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 2), np.float32),
        np.array(np.inf),
        np.array([True]),
    ]
    model_file.write(arrays, tmp_path / "file")
    for got, expected in zip(model_file.read(tmp_path / "file"), arrays, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "cv",
    [
        KFold(3, shuffle=True, random_state=1),
        RepeatedKFold(n_splits=2, n_repeats=2),
        TimeSeriesSplit(2, gap=1),
        PredefinedSplit([0, 1, -1]),
        [(np.arange(2), np.arange(2, 4))],
    ],
    ids=str,
)
def test_splitters_are_saved(cv, tmp_path):
    model_file.write(NormalizingFlowNetwork(cv=cv), tmp_path / "file")
    assert repr(load(tmp_path / "file").cv) == repr(cv)


def test_objects_that_only_steered_the_fit_are_replaced_by_a_note(tmp_path):
    model = NormalizingFlowNetwork(cv=iter([]), random_state=np.random.RandomState(0))
    model_file.write(model, tmp_path / "file")
    assert load(tmp_path / "file").random_state == "a RandomState, which was not saved"


@pytest.mark.parametrize("share", [0.0, 0.001, 0.2, 0.999])
def test_truncated(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_one_flipped_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_foreign(path):
    path.write_bytes(pickle.dumps([1, 2, 3] * 9))
    with pytest.raises(ValueError, match="not a condflow model"):
        load(path)
    save_file({"weights": np.ones(3)}, path)
    with pytest.raises(ValueError, match="not a condflow model"):
        load(path)


def test_newer(path):
    rewrite(path, version=str(migrations.FORMAT_VERSION + 1))
    with pytest.raises(ValueError, match="newer condflow"):
        load(path)


def test_a_new_process_knows_every_class_that_can_be_saved(path):
    script = """
import importlib, pkgutil, sys, condflow
from condflow.persistence.registry import BY_NAME
condflow.load(sys.argv[1])
known = set(BY_NAME)
for module in pkgutil.walk_packages(condflow.__path__, "condflow."):
    if not module.name.endswith(("__main__", ".skpro")):  # skpro is optional
        importlib.import_module(module.name)
assert known == set(BY_NAME), set(BY_NAME) - known
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_only_listed_classes_are_built(path):
    rewrite(path, {"type": "Path", "fields": {}, "fitted": {}})
    with pytest.raises(ValueError, match=r"holds a 'Path', which is not known here"):
        load(path)
    with pytest.raises(TypeError, match="cannot be saved"):
        model_file.write(path, path)


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), load(path)

    def disk_full(self, data):
        with self.open("wb") as file:
            file.write(data[:10])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def scratch_registry():
    before = dict(registry.BY_NAME)
    yield
    for name in registry.BY_NAME.keys() - before.keys():
        del registry.BY_NAME[name]


def test_the_stored_names_are_pinned(path):
    """Add a name here when it joins the format. To change or drop one takes a migration."""
    load(path)
    ours = {
        name: sorted(entry.fields.values())
        for name, entry in registry.BY_NAME.items()
        if entry.cls.__module__.startswith("condflow") and "." not in name
    }
    assert ours == json.loads((Path(__file__).parent / "models" / "names.json").read_text("utf-8"))


def test_a_duplicate_name_is_an_error():
    with pytest.raises(ValueError, match=r"'Spline' already belongs to condflow\.flows"):
        registry.stored("Spline")(Path)


def test_a_class_and_its_fields_can_be_renamed(tmp_path, scratch_registry):
    @registry.stored("test.Pair")
    @dataclass
    class Before:
        first: int

    model_file.write(Before(3), tmp_path / "file")
    del registry.BY_NAME["test.Pair"]

    @registry.stored("test.Pair", left="first")
    @dataclass
    class After:
        left: int

    assert load(tmp_path / "file") == After(left=3)


def test_an_older_file_passes_through_each_migration(tmp_path, monkeypatch):
    model_file.write(Spline(bins=3), tmp_path / "file")
    version = migrations.FORMAT_VERSION
    steps = {
        version: lambda name, fields: fields | {"bins": fields["bins"] + 1},
        version + 1: lambda name, fields: fields | {"bins": fields["bins"] * 10},
    }
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 2)
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    assert load(tmp_path / "file") == Spline(bins=40)


def test_a_flow_of_ones_own_is_loaded_only_where_it_is_registered(tmp_path, scratch_registry):
    @dataclass(frozen=True)
    class Coarse(Spline):
        bins: int = 2

    X = np.random.default_rng(0).normal(size=(30, 2))
    model = NormalizingFlowNetwork([Coarse()], epochs=2, features="plain").fit(X, X[:, 0])
    with pytest.raises(TypeError, match="register_flow"):
        model.save(tmp_path / "file")
    with pytest.raises(ValueError, match="needs a prefix"):
        register_flow("Coarse")
    register_flow("test.Coarse")(Coarse)
    model.save(tmp_path / "file")
    assert load(tmp_path / "file").score(X, X[:, 0]) == model.score(X, X[:, 0])
    del registry.BY_NAME["test.Coarse"]
    with pytest.raises(ValueError, match=r"'test\.Coarse'.*import the module"):
        load(tmp_path / "file")
