"""The store mends itself, and nothing that is done to it makes a model answer wrongly."""

import shutil
import subprocess
import sys

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from flm_plugins.base import Message, ModelError, Request
from flm_plugins.base.runtime.storage.folders import building
from flm_plugins.base.runtime.tuning.precision import Search, _uniform
from tests.devices.stand_in import loaded, name_colours, prepare, toy
from tests.oracle.compare import load_model, open_model, tokens_of
from tests.support import ROOT
from tools.layout import TOY


@pytest.fixture
def store(tmp_path):
    prepare(toy(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TOY, tmp_path / "checkpoint")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def schemes_in(store):
    return {path.parent.name.split("-")[1] for path in store.rglob("graph.onnx")}


def check(model):
    return model.check(lambda *_: None)


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("plan.json", lambda path: path.write_text("")),
        ("opening.safetensors", flip_a_bit),
        ("tower-*/graph.onnx", lambda path: path.unlink()),
        ("decoder-*/graph.weights", flip_a_bit),
        ("head-*/manifest.json", lambda path: path.write_text("[]")),
    ],
)
def test_a_start_rebuilds_what_is_damaged(store, pattern, harm):
    (path,) = store.rglob(pattern)
    harm(path)
    assert prepare(toy(store))
    assert not prepare(toy(store))
    assert name_colours(loaded(store), "red blue") == "red blue"


def test_a_check_finds_a_changed_bit_in_a_large_file(store, monkeypatch):
    monkeypatch.setattr("flm_plugins.base.runtime.storage.folders._SMALL", 0)
    (path,) = store.rglob("decoder-*/graph.weights")
    sound = path.read_bytes()
    flip_a_bit(path)
    result = check(toy(store))
    assert result.passed and result.facts["damaged"].startswith("decoder-int8")
    assert path.read_bytes() == sound


def test_a_check_replaces_the_stored_verdict(store, monkeypatch):
    monkeypatch.setattr(Search, "_candidates", lambda self: [_uniform(self._conversions, "fp32")])
    assert check(toy(store)).facts["tower"] == "fp32"
    assert loaded(store).status()["precision"]["tower"] == "fp32"


PREPARE = """
import os, pathlib, sys
from flm_plugins.base.runtime.storage.folders import building
from tests.devices.stand_in import toy
store, precision, fatal = sys.argv[1:]
toy(pathlib.Path(store), precision=precision).prepare(lambda label, *_: fatal in label and os._exit(9))
"""


def preparing(store, precision, dies_at="never"):
    return subprocess.Popen([sys.executable, "-c", PREPARE, store, precision, dies_at], cwd=ROOT)


@pytest.mark.parametrize("precisions", [["auto"], ["int8-block"], ["int8-block", "auto"]])
def test_a_killed_measurement_leaves_no_fp32_behind_the_next_start(tmp_path, precisions):
    assert preparing(tmp_path, "auto", dies_at="Measuring").wait() == 9
    assert schemes_in(tmp_path) == {"observed", "fp32", "int8"}
    for precision in precisions:
        prepare(toy(tmp_path, precision=precision))
    assert schemes_in(tmp_path) == {"int8"}
    assert not any(prepare(toy(tmp_path, precision=precision)) for precision in precisions)


def test_preparing_several_precisions_at_once_keeps_them_all(tmp_path):
    precisions = "auto", "int8", "int8-block", "fp32"
    assert [process.wait() for process in [preparing(tmp_path, each) for each in precisions]] == [0] * 4
    assert not any(prepare(toy(tmp_path, precision=precision)) for precision in precisions)


def test_weights_that_are_not_numbers_get_no_verdict(folder, tmp_path):
    tensors = load_file(folder / "model.safetensors")
    tensors["model.language_model.norm.weight"][:] = np.nan
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(ModelError, match="damaged weights"):
        load_model(folder, tmp_path, "auto")
    assert not list(tmp_path.rglob("*.onnx"))


def test_a_loaded_model_outlives_its_files(folder, tmp_path):
    model = load_model(folder, tmp_path / "store")
    shutil.rmtree(folder)
    shutil.rmtree(tmp_path / "store")
    assert name_colours(model, "green white") == "green white"
    request = Request((Message("user", ("Hi",)),), json_schema={"const": 7})
    assert "".join(token.text for token in tokens_of(model.generate(request))) == "7"


def test_weights_overwritten_under_a_loaded_model_fail_its_requests(folder, tmp_path):
    model = load_model(folder, tmp_path)
    flip_a_bit(folder / "model.safetensors")
    with pytest.raises(ModelError, match="overwritten"):
        name_colours(model, "red")


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json"])
def test_a_failed_load_is_forgotten_once_the_file_is_mended(folder, tmp_path, name):
    wrong = (TOY / name).read_text().replace('"intermediate_size": 128', '"intermediate_size": 64')
    (folder / name).write_text(wrong if name == "config.json" else "{")
    model = open_model(folder, tmp_path)
    with pytest.raises(ModelError):
        model.load()
    shutil.copyfile(TOY / name, folder / name)
    model.load()
    assert name_colours(model, "red") == "red"


def test_the_context_length_needs_no_tokenizer(monkeypatch, tmp_path):
    reads = []
    monkeypatch.setattr("flm_plugins.base.runtime.instance.Planner", lambda *given: reads.append(given))
    assert toy(tmp_path, ctx_len=500).context_length() == 500
    assert not reads


@pytest.mark.parametrize("place", ["", "mine", "checkpoint-0123456789ab"])
def test_force_and_remove_spare_a_checkpoint_of_the_users_in_the_store(tmp_path, place):
    folder = shutil.copytree(TOY, tmp_path / "minicpm-v-4.7-1b" / place)
    before = set(tmp_path.rglob("*"))
    model = open_model(folder, tmp_path)
    model.prepare(lambda *_: None, force=True)
    model.remove()
    assert set(tmp_path.rglob("*")) == before


def test_remove_leaves_nothing(store):
    toy(store).remove()
    assert not list(store.iterdir())


def test_another_versions_conversions_go_only_when_preparing_and_not_in_use(store):
    (home,) = store.glob("*/converted*")
    with building(home / "v1-other" / "decoder-int8") as partial:
        (partial / "graph.onnx").touch()
        prepare(toy(store))
    toy(store).instance().conversions(lambda *_: None)
    assert (home / "v1-other/decoder-int8/graph.onnx").exists()
    prepare(toy(store))
    assert not (home / "v1-other").exists()
