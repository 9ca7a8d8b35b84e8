"""Input past a limit is refused by a server that has little memory to spare, and that then still answers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest

from flm_core.errors import ApiError
from flm_core.scheduling.admission import Admission
from tests.support import TOY, Server, content_of, image_part, text_part, wait_until
from tests.support.scripts import error_of, script

MIB = 1 << 20
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def running():
    with Server("scripted", "--q-len", 0, plugins=["scripted"]) as server:
        server.chat("hi")
        if psutil.LINUX:
            cap = server.worker.memory_info().data + 800 * MIB
            server.worker.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield server


@pytest.fixture
def server(running):
    worker = running.worker
    yield running
    wait_until(lambda: held_bytes(running) == 0)
    assert content_of(running.chat(script(say=["fine"]))) == "fine"
    assert running.worker == worker


def held_bytes(server):
    return float(server.get("/metrics").text.partition("\nflm_held_bytes ")[2].split()[0])


def saying(text):
    return b'{"messages": [{"role": "user", "content": "%b"}]}' % text


HUGE = {
    "nesting": (lambda: b"[" * 90_000, "nested more than 64"),
    "tiny values": (lambda: b"[" + b"0," * 4 * MIB, "more than 100000 JSON values"),
    "tiny objects": (lambda: b"[" + b"{}," * 80 * MIB, "not base64"),
    "tiny strings": (lambda: b"[" + b'"",' * 80 * MIB, "more than 100000 JSON values"),
    "text": (lambda: saying(b"a" * 250 * MIB), "characters of text"),
    "text with one emoji": (lambda: saying(b"a" * 250 * MIB + "🎞".encode()), "not base64"),
    "text with one escape": (lambda: saying(b"a" * 250 * MIB + rb"\ud83c\udf9e"), "not base64"),
    "quotes": (lambda: saying(rb"\"" * 50 * MIB), "not base64"),
    "backslashes": (lambda: saying(b"\\" * 250 * MIB + b"."), "not base64"),
    "line breaks": (lambda: saying(rb"\n" * 125 * MIB), "not base64"),
    "digits": (lambda: b'{"seed": %b}' % (b"9" * MIB), "not valid JSON"),
    "messages": (lambda: b'{"messages": [%b{}]}' % (b"{}," * 40_000), "found a list of 40001 items"),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_body(server, kind):
    body, words = HUGE[kind]
    before = server.worker.memory_info().rss
    assert words in error_of(server.post(CHAT, data=body()))
    # An idle server collects no garbage, so a cycle through the refusal's traceback would keep the body.
    wait_until(lambda: server.worker.memory_info().rss < before + 100 * MIB, 5, "the body to be freed")


@pytest.mark.parametrize(
    "piece", [rb"\/" * 4, rb"\u002B" * 4, b"A" * 64 + rb"\r\n"], ids=["slash", "plus", "lines"]
)
def test_base64_with_escapes_is_not_taken_for_text(server, piece):
    body = saying(b"hi")[:-1] + b', "unknown": "%b"}' % (piece * (20 * MIB // len(piece)))
    assert server.post(CHAT, data=body).ok


def test_a_huge_schema(server):
    schema = {"enum": ["x" * 100] * 1000}
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    assert "at most 65536 bytes" in error_of(server.chat("hi", response_format=response_format))
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    assert "at most 65536 bytes" in error_of(server.chat("hi", tools=tools))


def test_bytes_are_counted_as_they_arrive(scripted_server):
    with ExitStack() as uploads:
        for _ in range(2):
            uploads.enter_context(scripted_server.begin_post(CHAT, 251 * MIB, b" " * 250 * MIB))
        wait_until(lambda: held_bytes(scripted_server) == 1000 * MIB)
        assert "no room" in error_of(scripted_server.post(CHAT, data=b" " * 40 * MIB), 503)
        assert scripted_server.chat("small requests pass").ok
    wait_until(lambda: held_bytes(scripted_server) == 0)


def test_a_chunked_body_is_counted_while_its_pictures_are_decoded():
    asked, go_on = threading.Event(), threading.Event()

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            go_on.wait(30)
            self.send_error(404)

    with (
        HTTPServer(("127.0.0.1", 0), Slow) as host,
        Server("scripted", "--allow-url-hosts", "127.0.0.1", plugins=["scripted"]) as server,
        ThreadPoolExecutor() as pool,
    ):
        fetched = {"type": "image_url", "image_url": {"url": f"http://127.0.0.1:{host.server_port}/"}}
        parts = [image_part(np.zeros((8, 8, 3), np.uint8)), fetched]
        body = json.dumps({"messages": [{"role": "user", "content": parts}], "unknown": "A" * 28 * MIB})
        pool.submit(host.handle_request)
        pool.submit(server.post, CHAT, data=iter([body.encode()]))
        assert asked.wait(30)
        held = held_bytes(server)
        go_on.set()
    assert held == 2 * len(body)


def test_a_request_waits_for_working_memory_and_is_refused_only_for_what_lasts():
    admission = Admission(q_len=0)
    with admission.hold() as large, admission.hold() as small, ThreadPoolExecutor() as pool:
        large.resize(240 * MIB, scratch=780 * MIB)
        with pytest.raises(ApiError, match="no room"):
            small.resize(800 * MIB)
        waiting = pool.submit(small.resize, 6 * MIB)
        assert not wait([waiting], 0.1).done
        large.resize(240 * MIB)
        waiting.result(30)
        assert admission.held_bytes == 246 * MIB


@pytest.mark.linux
def test_large_pictures_stay_within_the_bound_and_their_memory_is_given_back():
    part = image_part(np.broadcast_to(np.uint8([220, 30, 30, 255]), (8900, 8900, 4)), detail="low")
    with Server(TOY) as server, ThreadPoolExecutor() as pool:

        def ask(_):
            return content_of(server.chat([part, text_part("What colour is this?")], temperature=0))

        idle = server.worker.memory_info().rss
        assert list(pool.map(ask, range(4))) == ["red"] * 4
        status = Path(f"/proc/{server.worker.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) << 10
        print(f"{idle // MIB} MiB when idle, and a peak of {peak // MIB}")
        assert peak < idle + 1024 * MIB
        wait_until(lambda: server.worker.memory_info().rss < idle + 50 * MIB, 5, "memory to be given back")
