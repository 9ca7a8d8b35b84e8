"""The small routes, the metrics, the log, the page and the OpenAPI document."""

import os
import re
import subprocess
import sys
import time
from importlib.metadata import version

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from flm_core.settings import FLAGS
from tests.support import ROOT, Server, raw_part, text_part, wait_until
from tests.support.scripts import error_of, script


@pytest.fixture
def server(scripted_server):
    return scripted_server


def test_models_lists_what_is_installed_with_the_served_one_first(server):
    rows = server.get("/v1/models").json()["data"]
    assert (rows[0]["id"], rows[0]["max_model_len"]) == ("scripted:all", 32768)
    assert rows[0] == server.get("/v1/models/any/scripted").json()
    raw_frames = {row["id"]: "raw_frames" in row["capabilities"] for row in rows}
    assert (raw_frames["scripted:all"], raw_frames["seeing:1"], "absent:1" in raw_frames) == (
        True,
        False,
        False,
    )
    assert "damaged:1" not in raw_frames
    assert list(raw_frames).index("minicpm-v-4.7:toy") > list(raw_frames).index("watching:1")
    assert "flm pull" in error_of(server.get("/v1/models/absent"), 404)


@pytest.mark.parametrize("path", ["/v1/version", "/api/version"])
def test_version(server, path):
    assert server.get(path).json() == {"version": version("flm-frames")}


def test_routing_errors_have_the_one_shape(server):
    unknown = error_of(server.post("/chat/completions"), 404)
    assert "no route /chat/completions" in unknown and "POST /v1/responses, " in unknown
    assert error_of(server.get("/web/..%2fsettings.py"), 404)
    wrong_method = server.get("/v1/chat/completions")
    assert error_of(wrong_method, 405)
    assert "POST" in wrong_method.headers["Allow"]


def test_the_page_may_load_nothing_from_elsewhere(server):
    page = server.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_a_fresh_server_reports_its_placement_counts_its_work_and_then_sleeps():
    with Server("scripted", "--device", "npu", plugins=["scripted"]) as server:
        status = server.get("/api/npu/status").json()
        assert (status["on_npu"], status["active_requests"]) == (True, 0)
        assert "tower on npu" in status["message"]
        assert server.get("/health").json()["models"]["scripted:all"]["placement"]["tower"]["kind"] == "npu"

        server.chat([raw_part(np.zeros((2, 2, 2, 3), np.uint8)), text_part(script(say=["a", "b"]))])
        server.chat("hi", n=0)
        wait_until(lambda: server.log.count("POST") == 2)
        families = text_string_to_metric_families(server.get("/metrics").text)
        samples = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
        expected = {
            ("flm_requests_total", "/v1/chat/completions", "200"): 1,
            ("flm_requests_total", "/v1/chat/completions", "400"): 1,
            ("flm_requests_waiting",): 0,
            ("flm_first_token_seconds_count", "scripted:all"): 1,
            ("flm_pictures_total", "scripted:all"): 2,
            ("flm_tokens_total", "prompt", "scripted:all"): 156,
            ("flm_tokens_total", "completion", "scripted:all"): 2,
            ("flm_cache_hits_total", "scripted:all", "views"): 2,
        }
        assert {key: samples.get(key) for key in expected} == expected
        assert samples["process_resident_memory_bytes",] > 0

        before = sum(server.worker.cpu_times()[:2])
        time.sleep(1)
        assert sum(server.worker.cpu_times()[:2]) - before <= 0.02


def test_npu_available_means_idle_and_claims_no_npu(server):
    wait_until(lambda: server.get("/api/npu/status").json()["npu_available"])
    with server.begin_chat(script(say=["a"], repeat=1000, pause=0.02)):
        wait_until(lambda: not server.get("/api/npu/status").json()["npu_available"])
    assert server.get("/api/npu/status").json()["on_npu"] is False


def test_a_model_is_described_as_fastflowlm_and_llama_cpp_do(server):
    seeing, plain = (server.get(f"/v1/models/{name}").json() for name in ("seeing:1", "plain:1"))
    assert (seeing["capabilities"], plain["capabilities"]) == (["completion", "vision"], ["completion"])
    assert "image" in seeing["architecture"]["input_modalities"] and seeing["context_length"] == 32768
    assert plain["architecture"]["input_modalities"] == ["text"]
    served, named = server.get("/props").json(), server.get("/props?model=plain:1").json()
    assert served["default_generation_settings"]["n_ctx"] == 32768
    assert served["modalities"]["vision"] and served["chat_template_caps"]["supports_tools"]
    assert not named["modalities"]["vision"] and not named["chat_template_caps"]["supports_tools"]


@pytest.mark.parametrize("stream", [False, True])
def test_one_log_line_with_the_id_and_no_prompt(server, stream):
    request_id = server.chat("my secret prompt", stream=stream).headers["X-Request-ID"]
    (line,) = wait_until(lambda: re.findall(f"id={request_id} .*", server.log))
    assert re.search(r"POST /v1/chat/completions 200 .* model=scripted:all .* completion_tokens=1", line)
    assert "secret prompt" not in server.log


def test_a_healthy_probe_is_not_logged(server):
    probe, later = (server.get(path).headers["X-Request-ID"] for path in ("/health", "/v1/version"))
    wait_until(lambda: later in server.log)
    assert probe not in server.log


def test_a_clients_text_cannot_forge_a_log_line(server):
    assert server.get("/health", headers={"X-Request-ID": "proxy-7"}).headers["X-Request-ID"] == "proxy-7"
    request_id = server.get("/a%0Aforged", headers={"X-Request-ID": "a b"}).headers["X-Request-ID"]
    assert request_id != "a b"
    wait_until(lambda: f"id={request_id} 127.0.0.1 GET /a%0Aforged 404" in server.log)


def test_the_server_keeps_to_its_openapi_document(server, tmp_path):
    # The document cannot state rules between fields, so some requests that fit it are rightly refused.
    command = [sys.executable, "-Xutf8", "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--exclude-checks=positive_data_acceptance", "--generation-deterministic"]
    command += ["--phases=" + os.environ.get("FLM_TEST_OPENAPI_PHASES", "fuzzing"), "--max-examples=15"]
    command += ["--suppress-health-check=all", "--no-color"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr


def test_the_manual_names_every_flag():
    page = (ROOT / "docs" / "options.md").read_text()
    assert [name for name in FLAGS if f"--{name.replace('_', '-')}" not in page] == []


def test_the_settings_and_the_registry_import_nothing_heavy():
    heavy = "{'flask', 'numpy', 'marshmallow'}"
    code = f"import sys, flm_core.registry, flm_core.cli.serve; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
