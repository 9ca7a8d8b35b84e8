"""Input past a limit is refused by a server that has little memory to spare, and that then still answers."""

import http.client
import json
import select
import socket
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.support import Server, content_of, wait_until
from tests.support.scripts import error_of, script

MIB = 1 << 20
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def running():
    with Server("scripted", "--upload-timeout", 1, "--q-len", 0, plugins=["scripted"]) as server:
        server.chat("hi")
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


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)["error"]["message"]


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


def test_a_client_that_sends_everything_before_reading_sees_the_413(server):
    with server.begin_post(CHAT, 256 * MIB + 1, b" ") as connection:
        for _ in range(256):
            connection.sendall(b" " * MIB)
        status, message = reply_on(connection)
    assert (status, "256 MiB" in message) == (413, True)


def test_a_chunked_body_has_the_same_limit(server):
    assert "256 MiB" in error_of(server.post(CHAT, data=(b" " * MIB for _ in range(257))), 413)


def test_a_stalled_upload_is_dropped(server):
    with server.begin_post(CHAT, 1000, b"{") as connection:
        assert reply_on(connection)[0] == 408
        assert connection.recv(1) == b""


def test_stalled_headers_are_dropped(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(b"POST /v1/chat")
        assert connection.recv(1) == b""
    assert "Traceback" not in server.log


def trickle(connection):
    """Send a byte well inside each timeout, until the server has something to say."""
    for _ in range(50):
        connection.sendall(b"a")
        if select.select([connection], [], [], 0.2)[0]:
            return
    pytest.fail("the server is still listening")


def test_a_trickled_upload_is_dropped(server):
    with server.begin_post(CHAT, 10 * MIB, b" " * MIB) as connection:  # A quick start buys no time.
        trickle(connection)
        assert reply_on(connection)[0] == 408


def test_trickled_headers_are_dropped(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(b"POST /")
        trickle(connection)


def test_a_slow_but_steady_upload_is_answered(server):
    def pieces():
        for _ in range(8):
            yield b" " * 8192
            time.sleep(0.2)
        yield saying(b"hi")

    assert server.post(CHAT, data=pieces()).ok


def test_bytes_are_reserved_before_they_are_read(scripted_server):
    with ExitStack() as uploads:
        for _ in range(2):
            uploads.enter_context(scripted_server.begin_post(CHAT, 250 * MIB))
        wait_until(lambda: held_bytes(scripted_server) == 1000 * MIB)
        assert "no room" in error_of(scripted_server.post(CHAT, data=b" " * 40 * MIB), 503)
        assert scripted_server.chat("small requests pass").ok
    wait_until(lambda: held_bytes(scripted_server) == 0)


def test_uploads_cannot_take_every_thread(scripted_server):
    with ExitStack() as uploads:
        for _ in range(55):
            uploads.enter_context(scripted_server.begin_post(CHAT, 1000))
        wait_until(lambda: held_bytes(scripted_server) == 50 * 2000)
        assert "--q-len" in error_of(scripted_server.chat("hi"), 503)
        assert scripted_server.get("/health").ok
    wait_until(lambda: held_bytes(scripted_server) == 0)
