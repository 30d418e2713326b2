import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold, TimeSeriesSplit

from condflow import ConditionalKDE, NormalizingFlowNetwork, load, storage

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
    save_file(arrays, path, old | {"sha256": storage._digest(arrays)} | header)


@given(value=PLAIN)
def test_plain_values_round_trip(value, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "plain"
    storage.write(value, path)
    assert repr(storage.read(path)) == repr(value)


def test_arrays_keep_their_shape_and_type(tmp_path):
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 2), np.float32),
        np.array(np.inf),
        np.array([True]),
    ]
    storage.write(arrays, tmp_path / "file")
    for got, expected in zip(storage.read(tmp_path / "file"), arrays, strict=True):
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
    storage.write(NormalizingFlowNetwork(cv=cv), tmp_path / "file")
    assert repr(load(tmp_path / "file").cv) == repr(cv)


def test_objects_that_only_steered_the_fit_are_replaced_by_a_note(tmp_path):
    model = NormalizingFlowNetwork(cv=iter([]), random_state=np.random.RandomState(0))
    storage.write(model, tmp_path / "file")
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
    rewrite(path, version=str(storage.FORMAT_VERSION + 1))
    with pytest.raises(ValueError, match="newer condflow"):
        load(path)


def test_a_new_process_knows_every_class_that_can_be_saved(path):
    script = """
import importlib, pkgutil, sys, condflow, condflow.records
condflow.load(sys.argv[1])
known = set(condflow.records.RECORDS)
for module in pkgutil.walk_packages(condflow.__path__, "condflow."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert known == set(condflow.records.RECORDS), set(condflow.records.RECORDS) - known
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_only_listed_classes_are_built(path):
    rewrite(path, {"type": "Path", "fields": {}, "fitted": {}})
    with pytest.raises(ValueError, match=r"damaged.*Path"):
        load(path)
    with pytest.raises(TypeError, match="cannot be saved"):
        storage.write(path, path)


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
