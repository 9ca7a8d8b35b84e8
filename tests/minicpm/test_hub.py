"""Downloading, against a mock of the hub."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from flm_plugins.base.runtime import Source
from flm_plugins.minicpm_v47 import MiniCpmV47
from tests.support import ROOT, TOY, Server, wait_until
from tests.support.hub import Hub
from tools.layout import HUB_ID, REVISION

MODEL = "minicpm-v-4.7:1b"


@pytest.fixture
def hub(small, tmp_path):
    """It serves the small checkpoint at the pinned revision, and at first refuses the weights."""
    with Hub(small, HUB_ID, REVISION, tmp_path) as hub:
        hub.refused.add("model.safetensors")
        yield hub


def command(source, *arguments):
    script = "from flm_core.cli import main; main()"
    if source:
        imports = (
            "from flm_plugins.base.runtime import Source; from flm_plugins.minicpm_v47 import MiniCpmV47"
        )
        script = f"{imports}; MiniCpmV47.source = {source!r}; {script}"
    return [sys.executable, "-c", script, *arguments]


def flm(hub, *arguments, pinned=None, source=None):
    """(exit status, output). `pinned` takes the place of the weights' SHA-256, and `source` of it all."""
    source = source or (pinned and replace(MiniCpmV47.source, weights_sha256=pinned))
    done = subprocess.run(
        command(source, *arguments),
        cwd=ROOT,
        env=os.environ | hub.env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_a_refused_pull_says_why_and_a_later_one_goes_on_from_there(hub, small):
    pinned = hashlib.sha256((small / "model.safetensors").read_bytes()).hexdigest()
    status, output = flm(hub, "pull", MODEL, pinned=pinned)
    assert status == 1
    assert all(words in output for words in ("model.safetensors", "403", "--model-dir", "smolvlm"))
    assert MODEL not in flm(hub, "list", "--quiet", "--filter", "installed")[1]

    hub.refused.clear()
    assert flm(hub, "pull", MODEL, pinned=pinned)[0] == 0
    assert MODEL in flm(hub, "list", "--quiet", "--filter", "installed")[1]
    assert hub.downloads.count("tokenizer.json") == 1


def test_an_interrupted_download_goes_on_from_where_it_stopped_and_leaves_no_waste(hub, small, tmp_path):
    hub.folder, hub.revision, hub.refused = shutil.copytree(small, tmp_path / "large"), "main", set()
    large = random.Random(0).randbytes(25 << 20)  # The hub's client writes 10 MiB at a time.
    (hub.folder / "extra").write_bytes(large)
    source = Source(HUB_ID, files=(*(path.name for path in small.iterdir()), "extra"))

    def unfinished():
        return sorted(path.stat().st_size for path in (tmp_path / "store").rglob("*.incomplete"))

    for written in (10 << 20, 20 << 20):
        hub.pauses["extra"] = written + 1000
        with subprocess.Popen(command(source, "pull", MODEL), cwd=ROOT, env=os.environ | hub.env) as pulling:
            wait_until(lambda: unfinished() == [written])  # noqa: B023
            pulling.kill()
    (partial,) = (tmp_path / "store").rglob("*.partial")
    (older := partial / ".cache/huggingface/download").mkdir(parents=True)
    (older / "a.incomplete").write_bytes(b"as the first release left it")
    hub.pauses.clear()
    assert flm(hub, "pull", MODEL, source=source)[0] == 0
    asked = zip(hub.downloads, hub.offsets, strict=True)
    assert [offset for name, offset in asked if name == "extra"] == [0, 10 << 20, 20 << 20]
    assert unfinished() == [] and next((tmp_path / "store").rglob("extra")).read_bytes() == large


def test_a_damaged_file_alone_is_fetched_again_and_a_failed_force_loses_nothing(hub, small, tmp_path):
    pinned = hashlib.sha256((small / "model.safetensors").read_bytes()).hexdigest()
    assert "flm pull" in flm(hub, "check", MODEL)[1]
    hub.refused.clear()
    assert flm(hub, "pull", MODEL, pinned=pinned)[0] == 0

    (tokenizer,) = tmp_path.rglob("tokenizer.json")
    tokenizer.write_text("{")
    status, output = flm(hub, "check", MODEL)
    assert status == 1 and "damaged tokenizer.json" in output
    hub.downloads.clear()
    assert flm(hub, "pull", MODEL, pinned=pinned)[0] == 0
    assert hub.downloads == ["tokenizer.json"]

    hub.refused.add("model.safetensors")
    assert flm(hub, "pull", MODEL, "--force", pinned=pinned)[0] == 1
    assert MODEL in flm(hub, "list", "--quiet", "--filter", "installed")[1]
    assert list(tmp_path.rglob("*.onnx"))
    flm(hub, "remove", MODEL)
    assert not list((tmp_path / "store").glob("*/*"))


def test_weights_that_are_not_the_pinned_ones_are_thrown_away(hub, tmp_path):
    hub.refused.clear()
    status, output = flm(hub, "pull", MODEL)
    assert status == 1 and "SHA-256" in output
    assert not list(tmp_path.rglob("model.safetensors"))


def test_a_source_needs_only_its_repository(hub):
    hub.revision, hub.refused = "main", set()
    assert flm(hub, "pull", MODEL, source=Source(HUB_ID))[0] == 0
    assert MODEL in flm(hub, "list", "--quiet", "--filter", "installed", source=Source(HUB_ID))[1]


@pytest.mark.parametrize(
    ("revision", "stored"), [("v1.0", "checkpoint-v1.0"), (REVISION, f"checkpoint-{REVISION[:12]}")]
)
def test_a_download_is_where_the_first_release_stored_it(revision, stored):
    assert Source(HUB_ID, revision).folder_name == stored


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub, small, tmp_path):
    hub.folder, hub.refused = shutil.copytree(small, tmp_path / "other"), set()
    config = hub.folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"model_type": "llava"}))
    status, output = flm(hub, "pull", MODEL)
    assert status == 1 and "llava" in output
    assert "config.json" in hub.downloads and "model.safetensors" not in hub.downloads


def test_serving_a_refused_model_by_name_fails(hub):
    with Server(MODEL, env=hub.env, ready=None) as server:
        assert server.process.wait(60) != 0
        assert "403" in server.log and "Traceback" not in server.log


def test_a_plain_serve_explains_and_stays_up_with_the_toy(hub):
    with Server(env=hub.env, ready="port") as server:
        wait_until(lambda: "403" in server.log and "--model-dir" in server.log)
        assert "serve smolvlm" in server.log
        assert server.chat("Hello", model=TOY, max_tokens=1).ok
        response = server.chat("Hello", model=MODEL)
        assert response.status_code == 404 and "flm pull" in response.text
