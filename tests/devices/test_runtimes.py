"""The toy model on vendors' real software: Qualcomm's emulator, OpenVINO, WebGPU, and an old runtime."""

import os
import subprocess
import sys

import pytest

from tests.cli.command import flm
from tests.minicpm.colours import frames
from tests.support import TOY, Server, content_of, plugin_env, raw_part, text_part
from tests.support.server import ROOT

pytestmark = pytest.mark.full

SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"
"""Chromium's software Vulkan. Debian 12's Mesa is too old for WebGPU."""


def names_colours(server, colours, question="What colours?"):
    reply = server.chat([raw_part(frames(colours)), text_part(question)], temperature=0)
    assert content_of(reply) == colours
    return reply.json()


def status(server):
    return server.get("/health").json()["models"][TOY]


def test_the_whole_tower_runs_on_qualcomms_backend_and_is_compiled_once(tmp_path):
    env = {"FLM_MODEL_PATH": tmp_path}
    with Server(TOY, "--device", "qnn", env=env, timeout=600) as server:
        names_colours(server, "red blue")
        first, npu = status(server), server.get("/api/npu/status").json()
        assert "Compiling the tower" in server.log and "'cpu_nodes': 0" in server.log
    tower, decoder = first["placement"]["tower"], first["placement"]["decoder"]
    assert tower["provider"] == "QNNExecutionProvider" and tower["nodes"] > 50 and tower["cpu_nodes"] == 0
    assert decoder["kind"] == "cpu" and first["precision"]["mean_kl"] <= first["precision"]["bound"]
    assert npu["placement"] == {TOY: first["placement"]}
    assert "tower on emulated npu" in npu["message"] and not npu["on_npu"]

    with Server(TOY, "--device", "QNNExecutionProvider", env=env) as server:
        names_colours(server, "yellow")
        assert "Compiling" not in server.log and status(server)["placement"] == first["placement"]
    assert not list(tmp_path.rglob("tower-static-*/*")), "the compiled graph alone has answered"

    with Server(TOY, env=env | {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": 1}) as server:
        assert "emulated" not in str(status(server)), "auto must not even try an emulator"


OPENVINO_ON_THE_CPU = """
import dataclasses, pathlib, sys
import onnxruntime as ort
from onnxruntime.datasets import get_example
from flm_plugins.base import Options
from flm_plugins.base.runtime.devices import targets
from flm_plugins.base.runtime.devices.placement import open_on

folder = pathlib.Path(sys.argv[1])
row = next(row for row in targets.PROVIDERS if row.short_name == "openvino")
targets.PROVIDERS = (dataclasses.replace(row, metadata={"ov_device": "CPU"}, emulator={}),)
own = {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'}
(target,) = targets.candidate_devices(Options(store=folder, device="openvino", provider_options=own)).targets
open_on(target.caching_in(folder), pathlib.Path(get_example("sigmoid.onnx")), ort.SessionOptions())
"""


def test_openvino_keeps_what_it_compiles(tmp_path):
    intel = ["qemu-x86_64", "-cpu", "Haswell"]  # The plugin lists no other maker's processor.
    subprocess.run([*intel, sys.executable, "-c", OPENVINO_ON_THE_CPU, tmp_path], cwd=ROOT, check=True)
    assert list(tmp_path.glob("cache/*.blob"))


def test_the_tower_and_decoder_run_on_webgpu(tmp_path):
    env = {"FLM_MODEL_PATH": tmp_path, "VK_ICD_FILENAMES": SWIFTSHADER} | plugin_env("swiftshader")
    printed = " ".join(flm("check", TOY, "--device", "webgpu", env=env).stdout.split())
    for fact in "passed", "mean_kl", "speed_against_cpu", "tower_seconds", "provider WebGpuExecutionProvider":
        assert fact in printed
    with Server(TOY, "--device", "webgpu", env=env, timeout=600) as server:
        names_colours(server, "green purple")
        again = names_colours(server, "green purple", "Name the colours.")
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > 100, (
            "a snapshot went back to the GPU"
        )
        for part in "tower", "decoder":
            where = status(server)["placement"][part]
            assert where["provider"] == "WebGpuExecutionProvider" and where["cpu_nodes"] == 0


@pytest.fixture(scope="module")
def old_runtime(tmp_path_factory):
    """Variables that put onnxruntime 1.23, the age of AMD's, ahead of the installed one."""
    folder = tmp_path_factory.mktemp("onnxruntime")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, "onnxruntime==1.23.*"], check=True)
    env = {"PYTHONPATH": str(folder)}
    assert "onnxruntime 1.23" in flm("devices", env=env).stdout
    return env


@pytest.mark.parametrize("precision", ["int8", "int8-block", "fp32"])
def test_the_toy_answers_on_an_old_runtime_under_waitress(old_runtime, precision):
    with Server(TOY, "--waitress", "--precision", precision, env=old_runtime) as server:
        names_colours(server, "blue white orange")
        reply = server.chat([raw_part(frames("red green"))], temperature=0, n=3).json()
        assert [choice["message"]["content"] for choice in reply["choices"]] == ["red green"] * 3
        assert status(server)["decoding"]["batched"] == (precision == "int8")


OLD_PLACEMENT = """
import pathlib, sys
from flm_plugins.base import ModelError
from flm_plugins.base.runtime.devices import targets
from tests.devices.stand_in import IDLE, NPU, loaded, name_colours

targets.PROVIDERS = (NPU,)
model = loaded(pathlib.Path(sys.argv[1]), device="npu")
assert model.status()["placement"]["tower"]["nodes"] > 50
assert name_colours(model, "red black") == "red black"
targets.PROVIDERS = (IDLE,)
try:
    loaded(pathlib.Path(sys.argv[1]), device="npu")
except ModelError as error:
    print(error)
"""


def test_an_old_runtime_counts_nodes_with_its_profiler(old_runtime, tmp_path):
    command = [sys.executable, "-c", OLD_PLACEMENT, tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | old_runtime, capture_output=True, text=True)
    assert "took none of the graph" in done.stdout, done.stderr
