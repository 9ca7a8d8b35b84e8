"""Starting, stopping, and plugins that fail."""

import os
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import requests

from tests.support import TOY, Server, chunks_of, content_of, free_port, wait_until
from tests.support.hub import Hub
from tests.support.scripts import error_of, script, wait_for_requests


def failure_of(*arguments, **options):
    with Server(*arguments, ready=None, **options) as server:
        assert server.process.wait(60) != 0
        assert "Traceback" not in server.log
        return server.log


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields", [{"content": script(fail="start")}, {"content": script(fail="exit")}, {"model": "unloadable:1"}]
)
def test_a_failing_plugin_fails_that_request_alone(scripted_server, fields, stream):
    response = scripted_server.chat(**fields, stream=stream)
    message = error_of(response, 500)
    assert "secret" not in message
    assert response.headers["X-Request-ID"] in message
    assert f"[ERROR] id={response.headers['X-Request-ID']}" in scripted_server.log
    assert content_of(scripted_server.chat(script(say=["fine"]))) == "fine"


@pytest.mark.parametrize("when", ["plan", "refuse"])
def test_a_plugins_refusal_is_a_400(scripted_server, when):
    assert error_of(scripted_server.chat(script(fail=when), stream=True)) == "The script refuses."


def test_a_late_failure_is_one_error_event(scripted_server):
    response = scripted_server.chat(script(say=["a"], fail="late"), stream=True)
    text, failure = chunks_of(response)
    assert (text["choices"][0]["delta"]["content"], failure["error"]["code"]) == ("a", 500)
    assert "secret" not in response.text


@pytest.mark.posix
def test_under_plain_gunicorn_a_killed_worker_returns_and_sigterm_finishes_answers():
    variables = {"FLM_MODEL": "scripted", "FLM_CTX_LEN": 777}
    with Server(gunicorn=True, env=variables, plugins=["scripted", "broken"]) as server:
        assert "broken (flm_broken)" in server.log
        assert "libmissing.so" in server.log
        killed = server.worker
        killed.kill()
        wait_until(lambda: not killed.is_running())
        wait_until(lambda: server.get("/health").ok)
        assert server.get("/v1/models/scripted").json()["max_model_len"] == 777

        worker = server.worker
        with ThreadPoolExecutor() as pool, server.connect():
            slow = script(say=["a"], repeat=20, pause=0.05, memory=2000)
            replies = [pool.submit(server.chat, slow, stream=stream) for stream in (False, True)]
            wait_for_requests(server, running=1, waiting=1)
            server.process.terminate()
            assert [content_of(reply.result()) for reply in replies] == ["a" * 20] * 2
            assert server.process.wait(30) == 0, "a silent connection is not waited for"
        assert not worker.is_running()


@pytest.mark.posix
@pytest.mark.parametrize("attempt", range(int(os.environ.get("FLM_TEST_CTRL_C_COUNT", 3))))
def test_ctrl_c_under_load_waits_for_nobody(attempt):
    stopped = threading.Event()

    def keep_asking(server):
        with requests.Session() as session, suppress(requests.RequestException):
            while not stopped.is_set():
                session.post(server.url + "/v1/completions", json={"prompt": "Hi", "max_tokens": 50})

    flags = ["--waitress"] * (attempt % 3 == 2)
    with Server(TOY, *flags) as server, ThreadPoolExecutor() as pool, ExitStack() as clients:
        clients.callback(stopped.set)
        for _ in range(5):
            clients.enter_context(server.connect(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            clients.enter_context(server.connect())
            pool.submit(keep_asking, server)
        wait_until(lambda: server.get("/health").json()["requests"]["running"])
        time.sleep(random.Random(attempt).random() / 5)
        worker, began = server.worker, time.monotonic()
        for process in {worker.pid, server.process.pid}:  # A terminal signals both.
            os.kill(process, signal.SIGINT)
        assert server.process.wait(2) == 0
        print(f"Over in {time.monotonic() - began:.2f} s")
        assert not worker.is_running() and "Traceback" not in server.log


MACOS = """
import os, urllib.request as request
born = os.getpid()
request.getproxies_macosx_sysconf = lambda: {PROXIES} if os.getpid() == born else os.abort()
request.getproxies = lambda: request.getproxies_environment() or request.getproxies_macosx_sysconf()
"""


@pytest.mark.posix
@pytest.mark.parametrize("proxied", [False, True])
def test_a_forked_worker_does_not_ask_macos_for_its_proxies(tmp_path, proxied):
    with Hub(tmp_path, "none", "main", tmp_path) as hub:
        proxies = {"http": hub.env["HF_ENDPOINT"]} if proxied else {}
        (tmp_path / "sitecustomize.py").write_text(MACOS.replace("{PROXIES}", repr(proxies)))
        env = hub.env | {name: None for name in os.environ if name.lower().endswith("_proxy")}
        if proxied:
            env["HF_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"  # Only the proxy answers.
        assert "the hub answered 403" in failure_of("smolvlm", env=env | {"PYTHONPATH": tmp_path})


def test_a_model_being_prepared_is_a_503_while_others_answer(tmp_path):
    downloaded = tmp_path / "done"
    with Server(
        "absent", plugins=["scripted"], env={"SCRIPTED_DOWNLOAD": downloaded}, ready="port"
    ) as server:
        health, reply = server.get("/health"), server.chat("hi")
        assert (health.status_code, health.json()["status"]) == (503, "loading")
        assert "prepared" in error_of(reply, 503)
        assert reply.headers["Retry-After"]
        assert content_of(server.chat("hi", model="plain:1")) == "hi"
        downloaded.touch()
        wait_until(lambda: server.get("/health").ok)
        assert server.chat("hi").json()["model"] == "absent:1"
        assert "GET /health" not in server.log


def test_health_recovers_by_itself_from_a_failed_reload(tmp_path):
    obstacle = tmp_path / "obstacle"
    with Server(
        "scripted", "--max-loaded-models", 1, plugins=["scripted"], env={"SCRIPTED_OBSTACLE": obstacle}
    ) as server:
        assert server.chat("hi", model="plain:1").ok
        obstacle.touch()
        error_of(server.chat("hi"), 500)
        assert server.get("/health").status_code == 503
        obstacle.unlink()
        wait_until(lambda: server.get("/health").ok)


def test_the_first_request_for_an_unprepared_model_freezes_no_other():
    with Server("scripted", "--q-len", 0, plugins=["scripted"]) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(server.chat, "Hello", model=TOY, temperature=0)
        wait_for_requests(server, running=0, waiting=1)
        assert content_of(server.chat(script(say=["meanwhile"]))) == "meanwhile"
        assert not first.done()
        assert content_of(first.result()) == "I see no frames."


@pytest.mark.posix
def test_stopping_does_not_wait_for_a_download(tmp_path):
    never = {"SCRIPTED_DOWNLOAD": tmp_path / "never"}
    with Server("absent", plugins=["scripted"], env=never, ready="port") as server:
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_without_its_default_model_the_server_stays_up():
    with Server(plugins=["scripted"], ready="port") as server:
        wait_until(lambda: "Still serving" in server.log)
        assert "minicpm-v-4.7:1b" in server.log
        assert server.get("/health").json()["status"] == "unavailable"
        assert "`flm pull minicpm-v-4.7:1b`" in error_of(server.chat("hi"), 404)
        assert content_of(server.chat("hi", model="plain:1")) == "hi"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent"], "The hub refused."),
        (["absent", "--waitress"], "The hub refused."),
        (["unloadable:1"], "/secret/weights is truncated."),
        (["nothing"], "There is no model 'nothing'"),
        (["scripted", "--allow-raw-path", __file__], "--allow-raw-path"),
    ],
)
def test_a_start_that_cannot_succeed_says_why(arguments, words):
    assert words in failure_of(*arguments, plugins=["scripted"])


@pytest.mark.posix
def test_a_bad_variable_stops_plain_gunicorn():
    assert "FLM_Q_LEN" in failure_of(gunicorn=True, env={"FLM_Q_LEN": "many"})


def test_duplicate_names_are_an_error_that_names_both_plugins():
    log = failure_of(plugins=["scripted", "twin"])
    assert all(name in log for name in ("flm_scripted", "flm_twin", "scripted:all"))


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1:{port}" in failure_of(port=port)
