"""examples/flm-smollm2, installed with pip beside the server in a clean environment."""

import shutil
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT, Server, content_of

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `env`, and copies of both projects, since pip leaves build files in what it installs."""
    folder = tmp_path_factory.mktemp("example")
    litter = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    projects = [
        shutil.copytree(source, folder / name, ignore=litter)
        for name, source in (("server", ROOT), ("plugin", ROOT / "examples" / "flm-smollm2"))
    ]
    venv.create(folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", "pytest", *projects], check=True)
    return folder


def test_it_is_listed_and_answers(folder):
    program = [folder / "env" / "bin" / "flm", "serve"]
    with Server(
        "smollm2", "--precision", "int8", program=program, env={"HF_HUB_OFFLINE": None}, timeout=600
    ) as server:
        assert "smollm2:135m" in [model["id"] for model in server.get("/v1/models").json()["data"]]
        assert "Paris" in content_of(
            server.chat("What is the capital of France?", temperature=0, max_tokens=20)
        )


def test_it_passes_the_contract_test(folder):
    subprocess.run([folder / "env" / "bin" / "pytest"], cwd=folder / "plugin", check=True)
