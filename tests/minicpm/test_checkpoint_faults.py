"""A bad checkpoint is named with its cause, and no accident leaves a half-written conversion in use."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flm_plugins.base import ModelError
from tests.oracle.cases import CASES
from tests.oracle.compare import disagreements, load_model, open_model, speller
from tests.oracle.stored import stored
from tests.support import ROOT
from tools.layout import CONFIG_FILES, TEXT_FILES, TOY
from tools.random_checkpoint import write_small

FILES = ("model.safetensors", *CONFIG_FILES, *TEXT_FILES)


@pytest.fixture
def folder(small, tmp_path):
    return shutil.copytree(small, tmp_path / "checkpoint")


def complaint(folder):
    with pytest.raises(ModelError) as caught:
        load_model(folder, folder.parent / "store")
    return str(caught.value)


def answers_rightly(folder, store):
    model = load_model(folder, store)
    return not disagreements(model, CASES["one frame"], stored()["one frame"], speller(folder))


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file(folder, name):
    (folder / name).unlink()
    message = complaint(folder)
    assert name in message
    assert "missing" in message or "No such file" in message


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file(folder, name):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    assert str(folder / name) in complaint(folder)


def test_a_git_lfs_pointer_in_place_of_the_weights(folder):
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "model.safetensors is truncated or not a safetensors file" in complaint(folder)


def test_another_architecture(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "hidden_size": 64}))
    message = complaint(folder)
    assert "config.json" in message and "llama" in message


def test_another_models_weights(folder):
    shutil.copyfile(TOY / "model.safetensors", folder / "model.safetensors")
    message = complaint(folder)
    assert "model.safetensors" in message and "shape" in message


def test_replaced_weights_are_converted_anew(folder, tmp_path):
    assert answers_rightly(folder, tmp_path)
    write_small(folder, seed=7)
    assert not answers_rightly(folder, tmp_path)
    write_small(folder)
    assert answers_rightly(folder, tmp_path)


def convert_in_child(folder, store, *, first="", report="None"):
    script = f"""
import os, sys
from pathlib import Path
from tests.oracle.compare import open_model
{first}
open_model(*map(Path, sys.argv[1:])).prepare(lambda label, done, total: {report})
"""
    return subprocess.run(
        [sys.executable, "-c", script, folder, store], cwd=ROOT, capture_output=True, text=True
    )


def test_a_conversion_that_died_is_mended(small, tmp_path):
    child = convert_in_child(small, tmp_path, report="done > total / 2 and os._exit(9)")
    assert child.returncode == 9
    assert list(tmp_path.rglob("*.partial"))
    assert answers_rightly(small, tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.posix  # A limit on file size stands in for the full disk.
def test_a_full_disk_is_explained_and_leaves_nothing(small, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"
    last_line = convert_in_child(small, tmp_path, first=limit).stderr.splitlines()[-1]
    assert "ModelError: Cannot write" in last_line and "FLM_MODEL_PATH" in last_line
    assert not any(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert answers_rightly(small, tmp_path)


def test_conversions_at_once_build_each_graph_once(small, tmp_path):
    together = threading.Barrier(3)

    def convert(_):
        model, labels = open_model(small, tmp_path), set()
        together.wait()
        model.prepare(lambda label, *_: labels.add(label))
        return labels

    with ThreadPoolExecutor(3) as pool:
        built = [label for labels in pool.map(convert, range(3)) for label in labels]
    assert len(built) == len(set(built)) == 3
    assert answers_rightly(small, tmp_path)
