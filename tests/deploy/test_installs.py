"""What a user installs, in a clean environment outside the checkout, serves the toy model and the page."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, TOY, Server, content_of, raw_part, text_part

pytestmark = pytest.mark.full

REQUIREMENTS = ROOT / "requirements.txt"


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def wheel(environment, *options):
    """Built from the sdist, so a file that either one lacks is missed."""
    dist = environment.with_name("dist")
    uv("build", ROOT, "--python", sys.executable, "--out-dir", dist)
    uv("pip", "install", "--python", environment, *dist.glob("*.whl"), *options)


def git_url(environment):
    """The last commit, not the working tree. By pip, since uv cannot fetch from a shallow clone."""
    uv("pip", "install", "--python", environment, "--requirements", REQUIREMENTS)  # Only to save time.
    pip = [sys.executable, "-m", "pip", "--python", environment]
    subprocess.run([*pip, "install", "--quiet", f"git+{ROOT.as_uri()}"], check=True)


def oldest_requirements(environment):
    """The oldest that have a wheel for this Python."""
    wheel(environment, "--requirements", REQUIREMENTS, "--resolution=lowest-direct", "--only-binary=:all:")


@pytest.mark.parametrize("install", [wheel, git_url, oldest_requirements])
def test_an_install_serves_the_toy_and_the_page(install, tmp_path):
    environment = tmp_path / "environment"
    uv("venv", "--python", sys.executable, environment)
    install(environment)

    frames = np.full((2, 224, 398, 3), 30, np.uint8)
    frames[0, ..., 0] = frames[1, ..., 2] = 220
    program = [environment / "bin/flm", "serve"]
    with Server(TOY, program=program, cwd=tmp_path, env={"PYTHONPATH": None}) as server:
        answer = server.chat([raw_part(frames), text_part("Describe the video.")], temperature=0)
        assert content_of(answer) == "red blue"
        assert "<title>flm-frames" in server.get("/").text
        for file in (ROOT / "flm_core/web").iterdir():
            assert server.get(f"/web/{file.name}").ok, file.name


@pytest.mark.parametrize(
    "system", ["aarch64-pc-windows-msvc", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"]
)
def test_every_requirement_has_a_wheel_on_other_desktops(system, monkeypatch, tmp_path):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    target = ["--python-platform", system, "--python-version", "3.13", "--only-binary=:all:"]
    uv("pip", "compile", REQUIREMENTS, *target, "--output-file", tmp_path / "pins")
    assert "-heif==" in (tmp_path / "pins").read_text()
