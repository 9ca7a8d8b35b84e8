"""What a user of 0.1.0 has goes on working, offline. `tools/released_store.py` made the archive."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import flm, solid
from tests.support import Server, content_of, image_part, raw_part, text_part

MODEL = "minicpm-v-4.7:1b"


@pytest.fixture
def env(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release-0.1.0.tar.xz"), tmp_path, filter="data")
    return {
        "FLM_MODEL_PATH": str(tmp_path / "store"),
        "PYTHONPATH": str(tmp_path / "plugins"),
        "HF_HUB_OFFLINE": "1",
    }


def test_its_store_and_its_plugins_answer_and_no_download_changes(env, tmp_path):
    def downloads():
        return {
            path: path.read_bytes() for path in tmp_path.glob("store/**/checkpoint-*/*") if path.is_file()
        }

    before = downloads()
    installed = flm("list", "--quiet", "--filter", "installed", env=env).stdout.split()
    assert {MODEL, "smollm2:135m", "brightness:mean"} <= set(installed)
    with Server(MODEL, "--precision", "int8", env=env) as server:
        colours = server.chat([raw_part(solid("red", "blue")), text_part("What colours?")], temperature=0)
        assert content_of(colours) == "red blue"
        white = image_part(np.full((8, 8, 3), 255, np.uint8))
        assert content_of(server.chat([white], model="brightness:mean")) == "Pictures: 1. 100%"
        flag = {"type": "json_schema", "json_schema": {"schema": {"type": "boolean"}}}
        assert content_of(server.chat("Hi", model="smollm2", response_format=flag)) in ("true", "false")
    assert downloads() == before != {}


def test_its_tutorials_plugin_passes_its_own_test(env, tmp_path):
    command = [sys.executable, "-m", "pytest", "test_brightness.py"]
    subprocess.run(command, cwd=tmp_path / "plugins", env=os.environ | env, check=True)
