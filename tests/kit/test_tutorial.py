"""Follows docs/plugins.md, with the code that it shows."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, Server, content_of, image_part

PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
PLUGIN, PROJECT, TEST, *_ = re.findall(r"```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL)


def test_the_model_takes_at_most_15_lines():
    assert len(PLUGIN.splitlines()) <= 15


@pytest.mark.full
def test_it_installs_passes_its_test_and_answers(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    (source / "flm_brightness.py").write_text(PLUGIN)
    (source / "pyproject.toml").write_text(PROJECT)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True
    )
    env = {"PYTHONPATH": str(site)}

    (source / "test_brightness.py").write_text(TEST)
    subprocess.run([sys.executable, "-m", "pytest"], cwd=source, env=os.environ | env, check=True)

    with Server("brightness", env=env) as server:
        assert "brightness:mean" in [model["id"] for model in server.get("/v1/models").json()["data"]]
        answer = content_of(server.chat([image_part(np.full((8, 8, 3), 255, np.uint8))]))
    assert answer == "Pictures: 1. 100%"
    assert f"`{answer}`" in PAGE
